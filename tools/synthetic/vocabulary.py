"""A generated vocabulary that encodes any text: SentencePiece for minicpm, otherwise byte-level BPE."""

import itertools
from collections import deque
from collections.abc import Iterator

from gguf import TokenType

from .config import ModelConfig
from .metadata import Metadata

LETTERS_BY_FREQUENCY = "etaoinshrdlcumwfgypbvkjxqz"
PRINTABLE_ASCII = range(33, 127)
PRE_TOKENIZERS = {
    "llama": "llama-bpe",
    "qwen35moe": "qwen35",
    "qwen4exp": "qwen35",
    "deepseek2": "glm4",
    "minicpm": "default",
}
CHATML_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m['role'] }}\n{{ m['content'] }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def list_byte_level_tokens() -> dict[str, TokenType]:
    """Return GPT-2's alphabet, in which the unprintable bytes become the code points from 256 up."""
    printable = {*PRINTABLE_ASCII, *range(161, 173), *range(174, 256)}
    substitutes = itertools.count(256)
    return {chr(byte if byte in printable else next(substitutes)): TokenType.NORMAL for byte in range(256)}


def list_sentencepiece_tokens() -> dict[str, TokenType]:
    tokens = {"<unk>": TokenType.UNKNOWN, "<s>": TokenType.CONTROL, "</s>": TokenType.CONTROL}
    tokens |= {f"<0x{byte:02X}>": TokenType.BYTE for byte in range(256)}
    return tokens | dict.fromkeys(["\u2581", *map(chr, PRINTABLE_ASCII)], TokenType.NORMAL)


def generate_merges(space: str) -> Iterator[tuple[str, str]]:
    """Yield an endless breadth-first series of merges, each of an earlier token and one letter."""
    prefixes = deque([space, *LETTERS_BY_FREQUENCY])
    while True:
        prefix = prefixes.popleft()
        for letter in LETTERS_BY_FREQUENCY:
            prefixes.append(prefix + letter)
            yield prefix, letter


def build_tokenizer_metadata(model: ModelConfig, image_tokens: list[str]) -> Metadata:
    is_sentencepiece = model.architecture == "minicpm"
    is_lite = "lite" in model.variants
    if is_sentencepiece:
        tokens = list_sentencepiece_tokens()
        control_tokens = ["<|im_start|>", "<|im_end|>"]
    else:
        tokens = list_byte_level_tokens()
        control_tokens = ["<|begin_of_text|>", "<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    control_tokens += image_tokens
    base_size = len(tokens) + len(control_tokens)
    if model.vocab_size <= base_size:
        raise ValueError(f"vocab_size is {model.vocab_size}, must be over {base_size}")
    space = "\u2581" if is_sentencepiece else "\u0120"
    merges = list(itertools.islice(generate_merges(space), model.vocab_size - base_size))
    tokens |= {prefix + letter: TokenType.NORMAL for prefix, letter in merges}
    tokens |= dict.fromkeys(control_tokens, TokenType.CONTROL)

    names = list(tokens)
    keys: Metadata = {
        "tokenizer.ggml.model": "llama" if is_sentencepiece else "gpt2",
        "tokenizer.ggml.tokens": names,
        "tokenizer.ggml.token_type": [int(token_type) for token_type in tokens.values()],
        "tokenizer.ggml.pre": "deepseek-llm" if is_lite else PRE_TOKENIZERS.get(model.architecture, "qwen2"),
        "tokenizer.ggml.bos_token_id": names.index("<s>" if is_sentencepiece else "<|begin_of_text|>"),
        "tokenizer.ggml.eos_token_id": names.index("<|im_end|>"),
        "tokenizer.ggml.add_bos_token": is_lite or model.architecture in ("llama", "minicpm"),
    }
    if is_sentencepiece:
        keys["tokenizer.ggml.scores"] = [-float(rank) for rank in range(model.vocab_size)]
    else:
        keys["tokenizer.ggml.merges"] = [" ".join(merge) for merge in merges]
    keys["tokenizer.chat_template"] = CHATML_TEMPLATE
    return keys
