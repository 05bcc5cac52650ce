"""Expected results for the tokenizer's tests, from the tokenizers library.

tokenizer_oracle.py fetch REPO       download a model's tokenizer files and print their directory
tokenizer_oracle.py encode DIR TEXTS encode a JSON list of texts, the first with special tokens, and the first two as a pair
"""

import json
import sys
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

FILE_PATTERNS = [
    "tokenizer*.json",
    "special_tokens_map.json",
    "*config.json",
    "chat_template.*",
]


def encode_texts(directory: Path, texts: list[str]) -> dict[str, list[list[int]]]:
    tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    pair = tokenizer.encode(texts[0], texts[1])
    return {
        "plain": [tokenizer.encode(text, add_special_tokens=False).ids for text in texts],
        "special": [tokenizer.encode(texts[0]).ids],
        "pair": [pair.ids, pair.type_ids],
    }


def main() -> None:
    match sys.argv[1:]:
        case ["fetch", repo]:
            print(snapshot_download(repo, allow_patterns=FILE_PATTERNS))
        case ["encode", directory, texts]:
            json.dump(encode_texts(Path(directory), json.loads(Path(texts).read_bytes())), sys.stdout)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
