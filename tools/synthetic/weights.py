"""Tensor data: sampled F32 values, or slices of a pool of random quantized blocks."""

import functools
import math
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as TensorType
from numpy.typing import NDArray

from .tensors import TensorSpec

F32 = np.dtype("<f4")
F16 = np.dtype("<f2")

# The block counts are prime, so that a pool's repeats do not align with matrix rows.
POOL_BLOCK_COUNTS = {
    TensorType.Q4_K: 131071,
    TensorType.Q6_K: 99991,
    TensorType.Q8_0: 524287,
    TensorType.Q5_0: 524287,
    TensorType.MXFP4: 1048573,
}


def is_sensitive(index: int, count: int) -> bool:
    """Report whether Q4_K_M gives more bits to a layer: the first and last eighth, and every third in between."""
    eighth = count // 8
    return index < eighth or index >= 7 * count // 8 or (index - eighth) % 3 == 2


def choose_unquantized_type(spec: TensorSpec) -> TensorType:
    return TensorType.F32 if spec.matrix_std is None else TensorType.F16


def choose_types(specs: list[TensorSpec], file_type: str, block_count: int) -> dict[str, TensorType]:
    """Return each tensor's type, as llama-quantize chooses it without an importance matrix."""
    names = [spec.name for spec in specs]
    value_names = [name for name in names if name.endswith((".attn_v.weight", ".attn_qkv.weight", ".attn_kv_b.weight"))]
    promoted = {"output.weight" if "output.weight" in names else "token_embd.weight"}
    promoted |= {name for index, name in enumerate(value_names) if is_sensitive(index, len(value_names))}
    promoted |= {name for name in names if "ffn_down" in name and is_sensitive(int(name.split(".")[1]), block_count)}

    def choose_type(spec: TensorSpec) -> TensorType:
        if file_type == "f32" or spec.matrix_std is None:
            return TensorType.F32
        if not spec.is_quantized:
            return TensorType.F16
        if file_type == "mxfp4" and "_exps" in spec.name:
            return TensorType.MXFP4
        if file_type in ("q8_0", "mxfp4"):
            return TensorType.Q8_0
        if spec.shape[-1] % 256 == 0:
            return TensorType.Q6_K if spec.name in promoted else TensorType.Q4_K
        return TensorType.Q8_0 if spec.name in promoted else TensorType.Q5_0

    return {spec.name: choose_type(spec) for spec in specs}


@dataclass
class BlockPool:
    """Random quantized blocks whose weights have a mean of 0."""

    blocks: NDArray[np.uint8]  # [block count, bytes per block]
    unit_scales: NDArray[np.float64]  # each block's scale d for a standard deviation of 1
    scale_fields: dict[int, float]  # the byte offset of each F16 field, with its multiple of d
    std: float | None = None

    def set_std(self, std: float) -> None:
        if std == self.std:
            return
        scales = (self.unit_scales * std).astype(F16).astype(F32)
        if not self.scale_fields:  # MXFP4 has a power of two, with a bias of 127
            self.blocks[:, 0] = np.round(np.log2(scales)) + 127
        for offset, multiple in self.scale_fields.items():
            self.blocks.view(F16)[:, offset // F16.itemsize] = scales * multiple
        self.std = std

    def sample_blocks(self, block_count: int, rng: np.random.Generator) -> NDArray[np.uint8]:
        slices = []
        while block_count > 0:
            start = int(rng.integers(len(self.blocks)))
            slices.append(self.blocks[start : start + block_count])
            block_count -= len(slices[-1])
        return np.concatenate(slices)


@functools.cache
def get_block_pool(tensor_type: TensorType, seed: int) -> BlockPool:
    rng = np.random.default_rng([seed, tensor_type.value])
    count = POOL_BLOCK_COUNTS[tensor_type]
    _, block_bytes = GGML_QUANT_SIZES[tensor_type]
    blocks = rng.integers(0, 256, (count, block_bytes), dtype=np.uint8)
    signs = rng.choice([-1.0, 1.0], count)
    scale_fields = {0: 1.0}
    # rms is that of the weights at d = 1: for a K-quant, the sub-block scale's times the code's.
    if tensor_type == TensorType.Q4_K:  # weight = d * scale * code - dmin * min, centered by min = scale, dmin = 7.5 d
        scales = rng.integers(32, 64, (count, 8), dtype=np.uint8)
        low_fields = scales[:, :4] | ((scales[:, 4:] >> 4) << 6)
        blocks[:, 4:12] = np.tile(low_fields, 2)
        blocks[:, 12:16] = (scales[:, 4:] & 0x0F) * 0x11
        scale_fields[2] = 7.5
        signs.fill(1.0)
        rms = 48.4 * 4.61
    elif tensor_type == TensorType.Q6_K:  # weight = d * scale * (code - 32); small scales keep d a normal F16
        signed_scales = rng.integers(8, 24, (count, 16)) * rng.choice([-1, 1], (count, 16))
        blocks.view(np.int8)[:, 192:208] = signed_scales
        scale_fields = {208: 1.0}
        rms = 16.2 * 18.5
    elif tensor_type == TensorType.Q8_0:  # weight = d * code, and no quantizer emits -128
        blocks[blocks == 0x80] = 0
        signs.fill(1.0)
        rms = 73.5
    elif tensor_type == TensorType.MXFP4:  # weight = d * an E2M1 value
        scale_fields = {}
        signs.fill(1.0)
        rms = 2.93
    else:  # Q5_0: weight = d * (code - 16)
        rms = 9.25
    return BlockPool(blocks, signs * rng.uniform(0.8, 1.2, count) / rms, scale_fields)


def generate_data(spec: TensorSpec, tensor_type: TensorType, seed: int) -> NDArray[Any]:
    """Return a tensor's data, which is independent of the other tensors in the model."""
    rng = np.random.default_rng([seed, zlib.crc32(spec.name.encode())])
    if tensor_type == TensorType.F32 or spec.matrix_std is None:
        return spec.sample(rng).astype(F32)
    if tensor_type == TensorType.F16:
        return spec.sample(rng).astype(F16)
    pool = get_block_pool(tensor_type, seed)
    pool.set_std(spec.matrix_std)
    block_weights, _ = GGML_QUANT_SIZES[tensor_type]
    return pool.sample_blocks(math.prod(spec.shape) // block_weights, rng)
