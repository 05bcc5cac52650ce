#!/usr/bin/env python3
"""Write a GGUF model with random weights. Needs the Python packages numpy and gguf.

--size tiny is all F32 with independent weights, for checking results.
--size real has a published model's shapes and vocabulary size, with random quantized blocks,
for measuring speed and memory. Its output is noise.

The same arguments give the same bytes with the same version of numpy. The golden logits in
host/internal/parity/testdata depend on those bytes.

variants:
  tied        no output.weight
  yarn        YaRN RoPE scaling
  rope_freqs  llama: Llama 3.1's frequency divisors
  mtp         qwen35moe: one multi-token prediction layer after the others
  fused       qwen35moe, deepseek2: ffn_gate_up_exps in place of ffn_gate_exps and ffn_up_exps
  legacy      deepseek2: attn_kv_b in place of attn_k_b and attn_v_b
  lite        deepseek2: DeepSeek-V2-Lite, which llama.cpp detects by its 26 or 27 layers
  groups      deepseek2: routing within 2 of 4 expert groups
"""

import argparse
import math
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np

from synthetic import config, metadata, projectors, tensors, vocabulary, weights
from synthetic.families import FAMILIES

FILE_TYPES = {
    "f32": gguf.LlamaFileType.ALL_F32,
    "f16": gguf.LlamaFileType.MOSTLY_F16,
    "q8_0": gguf.LlamaFileType.MOSTLY_Q8_0,
    "q4_k_m": gguf.LlamaFileType.MOSTLY_Q4_K_M,
    "mxfp4": gguf.LlamaFileType.MOSTLY_MXFP4_MOE,
}
PUBLISHED_MODELS = config.PUBLISHED_MODELS | {name: family.MODEL for name, family in FAMILIES.items()}


def build_metadata(model: config.ModelConfig, image_tokens: list[str]) -> metadata.Metadata:
    keys = metadata.build_common_keys(model)
    if model.architecture in FAMILIES:
        keys |= FAMILIES[model.architecture].build_keys(model)
    prefixed = {f"{model.architecture}.{key}": value for key, value in keys.items()}
    return prefixed | vocabulary.build_tokenizer_metadata(model, image_tokens)


def list_tensors(model: config.ModelConfig) -> list[tensors.TensorSpec]:
    family = FAMILIES.get(model.architecture, tensors)
    specs = list(family.list_global_tensors(model))
    for layer in range(model.block_count):
        specs += [replace(spec, name=f"blk.{layer}.{spec.name}") for spec in family.list_layer(model, layer)]
    return specs


def write_model(path: Path, model: config.ModelConfig, file_type: str, seed: int, has_projector: bool) -> None:
    name = f"synthetic {model.name}"
    specs = list_tensors(model)
    keys = build_metadata(model, projectors.IMAGE_TOKENS[model.architecture] if has_projector else [])
    tensor_types = weights.choose_types(specs, file_type, model.block_count)
    write_gguf(path, model.architecture, name, file_type, keys, specs, tensor_types, seed)
    if has_projector:
        path = path.with_name(f"mmproj-{path.name}")
        specs = projectors.list_tensors(model)
        tensor_types = {spec.name: weights.choose_unquantized_type(spec) for spec in specs}
        write_gguf(path, "clip", name, "f16", projectors.build_keys(model), specs, tensor_types, seed)


def write_gguf(
    path: Path,
    architecture: str,
    name: str,
    file_type: str,
    keys: metadata.Metadata,
    specs: list[tensors.TensorSpec],
    tensor_types: dict[str, gguf.GGMLQuantizationType],
    seed: int,
) -> None:
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_name(name)
    writer.add_file_type(FILE_TYPES[file_type])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    for key, value in keys.items():
        if isinstance(value, np.ndarray):
            writer.add_key_value(key, value.tolist(), gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.UINT64)
        else:
            value_type = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, value_type)
    for spec in specs:
        tensor_type = tensor_types[spec.name]
        byte_count = math.prod(gguf.quant_shape_to_byte_shape(spec.shape, tensor_type))
        writer.add_tensor_info(spec.name, spec.shape, weights.F32, byte_count, tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for spec in specs:
        writer.write_tensor_data(weights.generate_data(spec, tensor_types[spec.name], seed))
    writer.close()
    parameter_count = sum(math.prod(spec.shape) for spec in specs)
    print(f"{path}: {len(specs)} tensors, {parameter_count / 1e9:.3f} B parameters, {path.stat().st_size / 1e6:.1f} MB")


def parse_override(text: str) -> tuple[str, int]:
    key, _, value = text.partition("=")
    if key not in config.OVERRIDE_FIELDS or not value.isdecimal() or int(value) < 1:
        raise argparse.ArgumentTypeError(f"got {text!r}, expected KEY=N with a KEY from --help and N at least 1")
    return config.OVERRIDE_FIELDS[key], int(value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("architecture", choices=list(PUBLISHED_MODELS))
    parser.add_argument("output", type=Path)
    parser.add_argument("--size", choices=["tiny", "real"], default="tiny")
    parser.add_argument("--layers", type=int, help="layer count, without an MTP layer")
    parser.add_argument(
        "--type",
        choices=["q4_k_m", "q8_0", "mxfp4"],
        help="for --size real; the default is q4_k_m, and mxfp4 for gpt-oss",
    )
    parser.add_argument("--variant", default="", help="comma-separated variants")
    parser.add_argument(
        "--mmproj",
        action="store_true",
        help="qwen35moe, gemma4: also write the published image encoder in F16, as mmproj-OUTPUT",
    )
    parser.add_argument("--seed", type=int, default=1)
    keys = ", ".join(f"{key} ({field})" for key, field in config.OVERRIDE_FIELDS.items())
    parser.add_argument("--set", action="append", default=[], type=parse_override, metavar="KEY=N", help=keys)
    arguments = parser.parse_args()

    is_tiny = arguments.size == "tiny"
    if is_tiny and arguments.type:
        parser.error("--type needs --size real; quantize a tiny model with `host convert`")
    if arguments.seed < 0:
        parser.error(f"--seed is {arguments.seed}, must be at least 0")
    if arguments.mmproj and arguments.architecture not in projectors.IMAGE_TOKENS:
        parser.error(f"--mmproj needs one of the architectures {', '.join(projectors.IMAGE_TOKENS)}")
    overrides = dict(arguments.set)
    if arguments.layers is not None:
        overrides["layer_count"] = arguments.layers
    variants = frozenset(filter(None, arguments.variant.split(",")))
    try:
        model = config.build_config(PUBLISHED_MODELS[arguments.architecture], is_tiny, variants, overrides)
        file_type = "f32" if is_tiny else arguments.type or model.file_type
        write_model(arguments.output, model, file_type, arguments.seed, arguments.mmproj)
    except (ValueError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
