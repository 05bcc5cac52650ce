"""Write the golden results of a tiny Mixtral in each quantized safetensors format.

The stored tensors are masked SHAKE128 streams, which the Go test generates too. Each format's own
library dequantizes them, and transformers runs the result. Besides CI's packages, this needs
compressed-tensors, nvidia-modelopt and autoawq.

Run from the root of the checkout: python tools/quantized_checkpoints.py
"""

import hashlib
import importlib.util
import json
import math
import runpy
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationScheme
from modelopt.torch.quantization.qtensor import NVFP4QTensor
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from goldens import compute_logit_rows, write_golden

HIDDEN_SIZE, KV_SIZE, INTERMEDIATE_SIZE, EXPERT_COUNT, VOCABULARY_SIZE = 256, 64, 128, 2, 48
CONFIG = {
    "model_type": "mixtral",
    "num_hidden_layers": 1,
    "hidden_size": HIDDEN_SIZE,
    "intermediate_size": INTERMEDIATE_SIZE,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "num_local_experts": EXPERT_COUNT,
    "num_experts_per_tok": EXPERT_COUNT,  # so that rounding changes no routing decision
    "vocab_size": VOCABULARY_SIZE,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
}
TOKENS = [(7 * i + 3) % VOCABULARY_SIZE for i in range(12)]
DTYPES = {
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E8M0": torch.float8_e8m0fnu,
    "U8": torch.uint8,
    "I8": torch.int8,
    "I32": torch.int32,
}
# The number of mantissa bits, and the exponent bias.
FLOAT_FIELDS = {"F32": (23, 127), "F16": (10, 15), "BF16": (7, 127), "F8_E4M3": (3, 7)}


class Checkpoint:
    """Records how the Go test generates each tensor."""

    def __init__(self) -> None:
        self.tensors: list[dict[str, Any]] = []

    def add_bits(self, name: str, dtype: str, shape: list[int], mask: int = -1, bits: int = 0) -> torch.Tensor:
        """Add a tensor whose elements have random bits within mask, and the given other bits."""
        size = DTYPES[dtype].itemsize
        mask %= 1 << 8 * size
        self.tensors.append({"name": name, "type": dtype, "shape": shape, "mask": mask, "bits": bits})
        stream = hashlib.shake_128(name.encode()).digest(size * math.prod(shape))
        data = torch.frombuffer(bytearray(stream), dtype=torch.uint8).reshape(-1, size)
        mask_bytes, set_bytes = (
            torch.tensor(list(x.to_bytes(size, "little")), dtype=torch.uint8) for x in (mask, bits)
        )
        return (data & mask_bytes | set_bytes).view(DTYPES[dtype]).reshape(shape)

    def add_floats(
        self, name: str, dtype: str, shape: list[int], exponent: int, *, signed: bool = False
    ) -> torch.Tensor:
        """Add floats with magnitudes in [2^exponent, 2^(exponent + 1))."""
        mantissa_bits, bias = FLOAT_FIELDS[dtype]
        sign_mask = signed << 8 * DTYPES[dtype].itemsize - 1
        return self.add_bits(name, dtype, shape, sign_mask | (1 << mantissa_bits) - 1, exponent + bias << mantissa_bits)

    def add_power_of_two(self, name: str, biased_exponent: int) -> torch.Tensor:
        """Add one of two scalars. No order of multiplications by it rounds."""
        return self.add_bits(name, "F32", [], 1 << 23, biased_exponent << 23)

    def add_integers(self, name: str, values: list[int]) -> torch.Tensor:
        self.tensors.append({"name": name, "type": "I32", "shape": [len(values)], "integers": values})
        return torch.tensor(values)

    def add_fp8_codes(self, name: str, rows: int, columns: int) -> torch.Tensor:
        return self.add_bits(name, "F8_E4M3", [rows, columns], 0xFE)  # never NaN


# A quantizer adds the tensors of the module with a prefix and a shape, and returns its weight.
Quantizer = Callable[[Checkpoint, str, int, int], torch.Tensor]


def dequantize_fp8(codes: torch.Tensor, scales: torch.Tensor) -> Any:
    return Fp8Dequantize(None)._dequantize_one(codes, scales, torch.float32)


def add_fp8_blocks(c: Checkpoint, prefix: str, rows: int, columns: int, block: int) -> Any:
    scales = c.add_floats(f"{prefix}.weight_scale_inv", "F32", [math.ceil(rows / block), columns // block], -11)
    return dequantize_fp8(c.add_fp8_codes(f"{prefix}.weight", rows, columns), scales)


def add_deepseek_fp8(c: Checkpoint, prefix: str, rows: int, columns: int) -> Any:
    scales = c.add_bits(f"{prefix}.scale", "F8_E8M0", [rows // 32, columns // 32], 1, 116)
    return dequantize_fp8(c.add_fp8_codes(f"{prefix}.weight", rows, columns), scales)


def add_deepseek_fp4(c: Checkpoint, prefix: str, rows: int, columns: int) -> Any:
    scales = c.add_bits(f"{prefix}.scale", "F8_E8M0", [rows, columns // 32], 3, 120)
    return dequantize_fp8(c.add_bits(f"{prefix}.weight", "I8", [rows, columns // 2]), scales)


def add_gpt_oss(c: Checkpoint, prefix: str, rows: int, columns: int) -> Any:
    blocks = c.add_bits(f"{prefix}_blocks", "U8", [rows, columns // 32, 16])
    scales = c.add_bits(f"{prefix}_scales", "U8", [rows, columns // 32], 3, 120)
    return convert_moe_packed_tensors(blocks[None], scales[None], dtype=torch.float32)[0].T


def add_modelopt_fp8(c: Checkpoint, prefix: str, rows: int, columns: int) -> Any:
    c.add_floats(f"{prefix}.input_scale", "F32", [], -4)
    c.add_floats(f"{prefix}.k_scale", "F32", [], -4)
    scale = c.add_floats(f"{prefix}.weight_scale", "F32", [], -11)
    return dequantize_fp8(c.add_fp8_codes(f"{prefix}.weight", rows, columns), scale.reshape(1, 1))


def add_modelopt_nvfp4(c: Checkpoint, prefix: str, rows: int, columns: int) -> Any:
    c.add_floats(f"{prefix}.input_scale", "F32", [], -4)
    codes = c.add_bits(f"{prefix}.weight", "U8", [rows, columns // 2])
    return NVFP4QTensor(torch.Size([rows, columns]), torch.float32, codes).dequantize(
        scale=c.add_floats(f"{prefix}.weight_scale", "F8_E4M3", [rows, columns // 16], 6),
        double_scale=c.add_power_of_two(f"{prefix}.weight_scale_2", 114),
        block_sizes={-1: 16},
    )


def decompress(format_name: str, weights: dict[str, Any], **tensors: torch.Tensor) -> Any:
    scheme = QuantizationScheme(targets=["Linear"], weights=weights)
    return BaseCompressor.get_value_from_registry(format_name).decompress(tensors, scheme)["weight"].float()


def add_compressed_fp8(c: Checkpoint, prefix: str, rows: int, columns: int) -> Any:
    return decompress(
        "float-quantized",
        {"type": "float", "strategy": "channel"},
        weight=c.add_fp8_codes(f"{prefix}.weight", rows, columns),
        weight_scale=c.add_floats(f"{prefix}.weight_scale", "BF16", [rows, 1], -11).float(),
    )


def add_compressed_nvfp4(c: Checkpoint, prefix: str, rows: int, columns: int) -> Any:
    c.add_floats(f"{prefix}.input_global_scale", "F32", [1], 4)
    return decompress(
        "nvfp4-pack-quantized",
        {"type": "float", "num_bits": 4, "strategy": "tensor_group", "group_size": 16},
        weight_packed=c.add_bits(f"{prefix}.weight_packed", "U8", [rows, columns // 2]),
        weight_scale=c.add_floats(f"{prefix}.weight_scale", "F8_E4M3", [rows, columns // 16], 6),
        weight_global_scale=c.add_power_of_two(f"{prefix}.weight_global_scale", 138).reshape(1),
    )


def add_compressed_integers(c: Checkpoint, prefix: str, rows: int, columns: int, bits: int) -> Any:
    """Add asymmetric 4-bit or symmetric 8-bit weights."""
    tensors = {
        "weight_packed": c.add_bits(f"{prefix}.weight_packed", "I32", [rows, columns * bits // 32]),
        "weight_scale": c.add_floats(f"{prefix}.weight_scale", "BF16", [rows, columns // 32], -3 - bits).float(),
        "weight_shape": c.add_integers(f"{prefix}.weight_shape", [rows, columns]),
    }
    if bits == 4:
        tensors["weight_zero_point"] = c.add_bits(f"{prefix}.weight_zero_point", "I32", [rows // 8, columns // 32])
    weights = {"num_bits": bits, "strategy": "group", "group_size": 32, "symmetric": bits == 8}
    return decompress("pack-quantized", weights, **tensors)


def add_awq(c: Checkpoint, prefix: str, rows: int, columns: int, group: int) -> Any:
    package = importlib.util.find_spec("awq")  # whose import needs an older transformers
    assert package is not None
    library = runpy.run_path(str(Path(str(package.origin)).parent / "utils" / "packing_utils.py"))
    words = c.add_bits(f"{prefix}.qweight", "I32", [columns, rows // 8])
    zeros = c.add_bits(f"{prefix}.qzeros", "I32", [columns // group, rows // 8])
    scales = c.add_floats(f"{prefix}.scales", "F16", [columns // group, rows], -7)
    return library["dequantize_gemm"](words, zeros, scales.float(), 4, group).T


def add_gptq(c: Checkpoint, prefix: str, rows: int, columns: int, bits: int, group: int, kind: str) -> Any:
    """Follow GPTQModel's TorchLinear, which cannot be imported without its compiled dependencies."""
    shifts, maximum = torch.arange(0, 32, bits), (1 << bits) - 1
    zero_bits = (0, {4: 0x77777777, 8: 0x7F7F7F7F}[bits]) if kind == "symmetric" else (-1, 0)
    zero_words = c.add_bits(f"{prefix}.qzeros", "I32", [columns // group, rows * bits // 32], *zero_bits)
    zeros = ((zero_words[:, :, None] >> shifts) + (kind != "v2") & maximum).reshape(-1, rows)
    words = c.add_bits(f"{prefix}.qweight", "I32", [columns * bits // 32, rows])
    codes = (words[:, None] >> shifts[:, None] & maximum).reshape(columns, rows)
    scales = c.add_floats(f"{prefix}.scales", "F16", [columns // group, rows], -3 - bits)
    groups = c.add_integers(f"{prefix}.g_idx", [column // group for column in range(columns)])
    return (scales[groups].float() * (codes - zeros[groups])).T


def describe_compressed(*formats: tuple[str, int]) -> dict[str, Any]:
    groups = {f"group_{i}": {"format": name, "weights": {"num_bits": bits}} for i, (name, bits) in enumerate(formats)}
    return {"quant_method": "compressed-tensors", "format": "mixed-precision", "config_groups": groups}


def list_gptq_quantizers(kind: str, *sizes: tuple[int, int]) -> list[Quantizer]:
    return [partial(add_gptq, bits=bits, group=group, kind=kind) for bits, group in sizes]


# Each case has a quantization_config, and the quantizers of attention and of the experts.
CASES: dict[str, tuple[dict[str, Any], list[Quantizer]]] = {
    "fp8": (
        {"quant_method": "fp8", "weight_block_size": [128, 128]},
        [partial(add_fp8_blocks, block=128), partial(add_fp8_blocks, block=128)],
    ),
    "deepseek-v4": ({"quant_method": "fp8", "scale_fmt": "ue8m0"}, [add_deepseek_fp8, add_deepseek_fp4]),
    "mxfp4": ({"quant_method": "mxfp4"}, [partial(add_fp8_blocks, block=16), add_gpt_oss]),
    "modelopt": ({"quant_method": "modelopt"}, [add_modelopt_fp8, add_modelopt_nvfp4]),
    "compressed-fp8": (describe_compressed(("float-quantized", 8)), [add_compressed_fp8, add_compressed_fp8]),
    "compressed-nvfp4": (
        describe_compressed(("nvfp4-pack-quantized", 4)),
        [add_compressed_nvfp4, add_compressed_nvfp4],
    ),
    "compressed-integers": (
        describe_compressed(("pack-quantized", 8), ("pack-quantized", 4)),
        [partial(add_compressed_integers, bits=8), partial(add_compressed_integers, bits=4)],
    ),
    "awq": (
        {"quant_method": "awq", "bits": 4, "group_size": 128, "version": "GEMM"},
        [partial(add_awq, group=128), partial(add_awq, group=64)],
    ),
    "gptq-symmetric": (
        {"quant_method": "gptq", "bits": 4, "sym": True},
        list_gptq_quantizers("symmetric", (8, 128), (4, 32)),
    ),
    "gptq": ({"quant_method": "gptq", "bits": 4, "sym": False}, list_gptq_quantizers("v1", (8, 64), (4, 128))),
    "gptq-v2": (
        {"quant_method": "gptq", "bits": 4, "checkpoint_format": "gptq_v2"},
        list_gptq_quantizers("v2", (4, 16), (4, 32)),
    ),
}


def add_unquantized_weights(c: Checkpoint) -> dict[str, torch.Tensor]:
    matrices = {
        "model.embed_tokens": (VOCABULARY_SIZE, -2),
        "lm_head": (VOCABULARY_SIZE, -5),
        "model.layers.0.block_sparse_moe.gate": (EXPERT_COUNT, -5),
    }
    weights = {
        f"{name}.weight": c.add_floats(f"{name}.weight", "F32", [rows, HIDDEN_SIZE], exponent, signed=True)
        for name, (rows, exponent) in matrices.items()
    }
    for name in ["model.norm", "model.layers.0.input_layernorm", "model.layers.0.post_attention_layernorm"]:
        weights[f"{name}.weight"] = c.add_floats(f"{name}.weight", "F32", [HIDDEN_SIZE], -1)
    return weights


def add_quantized_weights(c: Checkpoint, attention: Quantizer, experts: Quantizer) -> dict[str, torch.Tensor]:
    weights = {}
    for name, rows in {"q": HIDDEN_SIZE, "k": KV_SIZE, "v": KV_SIZE, "o": HIDDEN_SIZE}.items():
        prefix = f"model.layers.0.self_attn.{name}_proj"
        weights[f"{prefix}.weight"] = attention(c, prefix, rows, HIDDEN_SIZE)
    up_shape = (INTERMEDIATE_SIZE, HIDDEN_SIZE)
    for expert in range(EXPERT_COUNT):
        for name, shape in {"w1": up_shape, "w2": up_shape[::-1], "w3": up_shape}.items():
            prefix = f"model.layers.0.block_sparse_moe.experts.{expert}.{name}"
            weights[f"{prefix}.weight"] = experts(c, prefix, *shape)
    return {name: weight.contiguous() + 0.0 for name, weight in weights.items()}  # which turns -0 into 0


def write_case(name: str) -> None:
    quantization_config, quantizers = CASES[name]
    checkpoint = Checkpoint()
    weights = add_quantized_weights(checkpoint, *quantizers)
    digest = hashlib.sha256(b"".join(weights[name].numpy().tobytes() for name in sorted(weights)))
    with tempfile.TemporaryDirectory() as directory:
        save_file(weights | add_unquantized_weights(checkpoint), f"{directory}/model.safetensors")
        Path(directory, "config.json").write_text(json.dumps(CONFIG))
        model = AutoModelForCausalLM.from_pretrained(directory, dtype=torch.float32)
    golden = {
        "config": CONFIG | {"quantization_config": quantization_config},
        "tensors": checkpoint.tensors,
        "digest": digest.hexdigest(),
        "tokens": TOKENS,
        "rows": compute_logit_rows(model, TOKENS, len(TOKENS)),
    }
    write_golden(f"safetensors/{name}", golden)


if __name__ == "__main__":
    for case_name in CASES:
        write_case(case_name)
