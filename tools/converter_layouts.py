"""Record the metadata and tensor layout that llama.cpp's converter writes for the models of tiny_models.py.

A golden file holds the architecture's metadata and, for each tensor, its name, shape and a fingerprint of its
values. From those the Go tests rebuild the converter's output without running it. The models have no tokenizer,
so the converter's vocabulary step is replaced; everything else runs unmodified.
"""

import argparse
import importlib
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

import checkpoints
import goldens
from checkpoints.model import Model, generate_noise, generate_tensor


def write_checkpoint(name: str, model: Model, directory: Path) -> dict[str, Any]:
    """Write the Hugging Face model directory of a golden file, and return its config."""
    golden = json.loads((goldens.TESTDATA / "transformers" / f"{name}.json").read_text())
    config: dict[str, Any] = golden["config"] | model.converter_config
    weights = {tensor["name"]: generate_tensor(tensor) for tensor in golden["tensors"]}
    directory.mkdir(parents=True, exist_ok=True)
    save_file(weights, directory / "model.safetensors", {"format": "pt"})
    (directory / "config.json").write_text(json.dumps(config))
    model.write_converter_files(directory, config)
    return config


def run_converter(model: Model, directory: Path, model_class: str, output: Path, options: list[str]) -> None:
    converter = importlib.import_module("convert_hf_to_gguf")
    converter_class = converter.get_model_class(model_class)
    converter_class = getattr(converter_class, "Ministral3Model", converter_class)  # Mistral 3 delegates
    converter_class.set_vocab = lambda instance: model.write_vocabulary(instance)
    sys.argv = ["convert_hf_to_gguf.py", str(directory), "--outfile", str(output), "--outtype", "f32", *options]
    converter.main()


def read_layout(path: Path) -> dict[str, Any]:
    reader = importlib.import_module("gguf").GGUFReader(path)
    prefix = reader.fields["general.architecture"].contents() + "."
    keys = {key.removeprefix(prefix): f.contents() for key, f in reader.fields.items() if key.startswith(prefix)}
    for key, value in keys.items():
        if isinstance(value, list) and isinstance(value[0], float):  # JSON has no infinity; the host saturates it too
            keys[key] = np.nan_to_num(np.array(value, np.float32)).tolist()
    tensors = []
    for tensor in sorted(reader.tensors, key=lambda tensor: tensor.name):
        fingerprint = float(tensor.data.ravel() @ generate_noise("fingerprint", tensor.data.size))
        tensors.append({"name": tensor.name, "shape": tensor.data.shape, "fingerprint": round(fingerprint, 4)})
    return {"keys": keys, "tensors": tensors}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_cpp", type=Path, help="a checkout of llama.cpp")
    parser.add_argument("output_directory", type=Path, help="receives the checkpoints and their GGUF files")
    parser.add_argument("models", nargs="*", help="the default is every model that the converter can represent")
    args = parser.parse_args()
    sys.path[:0] = [str(args.llama_cpp), str(args.llama_cpp / "gguf-py")]
    models = checkpoints.list_models()
    for name in args.models or sorted(name for name, model in models.items() if model.converter_variants):
        model = models[name]
        directory = args.output_directory / name
        config = write_checkpoint(name, model, directory)
        layouts = []
        for variant, options in model.converter_variants.items():
            output = args.output_directory / f"{name}.{variant}.gguf"
            model_class = config.get("text_config", {}).get("architectures") or config["architectures"]
            run_converter(model, directory, model_class[0], output, options)
            layouts.append({"variant": variant} | read_layout(output))
        goldens.write_golden(f"{model.converter_golden_directory}/{name}", {"layouts": layouts})


if __name__ == "__main__":
    main()
