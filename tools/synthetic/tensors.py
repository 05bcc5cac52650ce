"""The names, shapes and weight distributions of a model's tensors.

The scales keep the residual stream's RMS near 1 and the logits' standard deviation near 2.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from .config import CONV_KERNEL_SIZE, FULL_ATTENTION_INTERVAL, ModelConfig

Shape = tuple[int, ...]


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: Shape  # row-major: [..., output features, input features]
    sample: Callable[[np.random.Generator], NDArray[np.floating]]
    matrix_std: float | None = None  # None for a tensor that is always F32
    is_quantized: bool = True  # otherwise a matrix is F16 in a quantized file


def make_normal(name: str, shape: Shape, std: float, mean: float = 0.0) -> TensorSpec:
    return TensorSpec(name, shape, lambda rng: rng.normal(mean, std, shape))


def make_uniform(name: str, length: int, low: float, high: float) -> TensorSpec:
    return TensorSpec(name, (length,), lambda rng: rng.uniform(low, high, length))


def make_constant(name: str, values: NDArray[np.floating]) -> TensorSpec:
    return TensorSpec(name, values.shape, lambda _: values)


def make_matrix(module: str, *shape: int, gain: float = 1.0) -> TensorSpec:
    std = gain / math.sqrt(shape[-1])
    return replace(make_normal(f"{module}.weight", shape, std), matrix_std=std)


def make_norm(module: str, length: int, scale: float = 1.0) -> TensorSpec:
    return make_normal(f"{module}.weight", (length,), 0.1 * scale, mean=scale)


def make_router(model: ModelConfig) -> TensorSpec:
    return make_normal("ffn_gate_inp.weight", (model.expert_count, model.hidden_size), 1 / math.sqrt(model.hidden_size))


def list_global_tensors(model: ModelConfig) -> Iterator[TensorSpec]:
    yield from list_rope_tables(model)
    yield from list_embeddings(model)


def list_rope_tables(model: ModelConfig) -> Iterator[TensorSpec]:
    pair_count = model.head_dim // 2
    if "rope_freqs" in model.variants:
        yield make_constant("rope_freqs.weight", np.linspace(-6, 15, pair_count).clip(1, 8))
    if model.uses_longrope:  # the tables differ, so that choosing the wrong one changes the logits
        yield make_constant("rope_factors_long.weight", np.geomspace(1, 32, pair_count))
        yield make_constant("rope_factors_short.weight", np.geomspace(1, 4, pair_count))


def list_embeddings(model: ModelConfig) -> Iterator[TensorSpec]:
    shape = (model.vocab_size, model.hidden_size)
    output_gain = 2 * model.logit_divisor
    if "tied" in model.variants:
        yield make_matrix("token_embd", *shape, gain=output_gain / model.embedding_scale)
        yield make_norm("output_norm", model.hidden_size, model.embedding_scale)
    else:
        yield make_matrix("token_embd", *shape, gain=math.sqrt(model.hidden_size) / model.embedding_scale)
        yield make_matrix("output", *shape, gain=output_gain)
        yield make_norm("output_norm", model.hidden_size)


def list_layer(model: ModelConfig, layer: int) -> Iterator[TensorSpec]:
    is_hybrid = model.architecture == "qwen35moe"
    is_mtp = layer >= model.layer_count
    yield make_norm("attn_norm", model.hidden_size)
    yield make_norm("post_attention_norm" if is_hybrid else "ffn_norm", model.hidden_size)
    if model.kv_lora_rank:
        yield from list_latent_attention(model)
    elif is_hybrid and not is_mtp and (layer + 1) % FULL_ATTENTION_INTERVAL != 0:
        yield from list_delta_net(model)
    else:
        yield from list_attention(model)
    if model.expert_count == 0 or (model.architecture == "deepseek2" and layer == 0):
        yield from list_ffn(model, model.intermediate_size)
    else:
        yield from list_moe(model)
    if is_mtp:
        yield make_matrix("nextn.eh_proj", model.hidden_size, 2 * model.hidden_size)
        for module in ("nextn.enorm", "nextn.hnorm", "nextn.shared_head_norm"):
            yield make_norm(module, model.hidden_size)


def list_attention(model: ModelConfig) -> Iterator[TensorSpec]:
    query_size = model.head_count * model.head_dim
    gate_size = query_size if model.has_output_gates else 0
    kv_size = model.kv_head_count * model.head_dim
    projections = [("attn_q", query_size + gate_size, 0.3), ("attn_k", kv_size, 0.3), ("attn_v", kv_size, 0.02)]
    for module, row_count, bias_std in projections:
        yield make_matrix(module, row_count, model.hidden_size)
        if model.architecture == "qwen2":
            yield make_normal(f"{module}.bias", (row_count,), bias_std)
    yield make_matrix("attn_output", model.hidden_size, query_size, gain=0.5)
    if model.architecture in ("qwen3moe", "qwen35moe", "qwen4exp"):
        yield make_norm("attn_q_norm", model.head_dim)
        yield make_norm("attn_k_norm", model.head_dim)


def list_delta_net(model: ModelConfig) -> Iterator[TensorSpec]:
    head_count = model.delta_value_head_count
    value_size = head_count * model.delta_head_dim
    qkv_size = 2 * model.delta_key_head_count * model.delta_head_dim + value_size
    yield make_matrix("attn_qkv", qkv_size, model.hidden_size)
    yield make_matrix("attn_gate", value_size, model.hidden_size)
    yield make_matrix("ssm_alpha", head_count, model.hidden_size)
    yield make_matrix("ssm_beta", head_count, model.hidden_size)
    yield make_normal("ssm_conv1d.weight", (qkv_size, CONV_KERNEL_SIZE), 0.5)
    yield make_uniform("ssm_dt.bias", head_count, -3.0, -1.0)
    yield make_uniform("ssm_a", head_count, -1.0, -0.05)  # -exp(A_log)
    yield make_norm("ssm_norm", model.delta_head_dim)
    yield make_matrix("ssm_out", model.hidden_size, value_size, gain=0.5)


def list_latent_attention(model: ModelConfig) -> Iterator[TensorSpec]:
    query_size = model.head_count * (model.nope_head_dim + model.rope_dim)
    kv_rank = model.kv_lora_rank
    if "lite" in model.variants:
        yield make_matrix("attn_q", query_size, model.hidden_size)
    else:
        yield make_matrix("attn_q_a", model.q_lora_rank, model.hidden_size)
        yield make_norm("attn_q_a_norm", model.q_lora_rank)
        yield make_matrix("attn_q_b", query_size, model.q_lora_rank)
    yield make_matrix("attn_kv_a_mqa", kv_rank + model.rope_dim, model.hidden_size)
    yield make_norm("attn_kv_a_norm", kv_rank)
    if "legacy" in model.variants:
        yield make_matrix("attn_kv_b", model.head_count * (model.nope_head_dim + model.value_head_dim), kv_rank)
    else:
        key_gain = math.sqrt(model.nope_head_dim / kv_rank)  # stored transposed, so its fan-in is kv_rank
        yield make_matrix("attn_k_b", model.head_count, kv_rank, model.nope_head_dim, gain=key_gain)
        yield make_matrix("attn_v_b", model.head_count, model.value_head_dim, kv_rank)
    yield make_matrix("attn_output", model.hidden_size, model.head_count * model.value_head_dim, gain=0.5)


def list_ffn(model: ModelConfig, intermediate_size: int, suffix: str = "") -> Iterator[TensorSpec]:
    yield make_matrix(f"ffn_gate{suffix}", intermediate_size, model.hidden_size)
    yield make_matrix(f"ffn_up{suffix}", intermediate_size, model.hidden_size)
    yield make_matrix(f"ffn_down{suffix}", model.hidden_size, intermediate_size)


def list_moe(model: ModelConfig) -> Iterator[TensorSpec]:
    yield make_router(model)
    if "fused" in model.variants:
        yield make_matrix("ffn_gate_up_exps", model.expert_count, 2 * model.expert_size, model.hidden_size)
    else:
        yield make_matrix("ffn_gate_exps", model.expert_count, model.expert_size, model.hidden_size)
        yield make_matrix("ffn_up_exps", model.expert_count, model.expert_size, model.hidden_size)
    yield make_matrix("ffn_down_exps", model.expert_count, model.hidden_size, model.expert_size)
    if model.has_output_gates:
        yield make_normal("ffn_gate_inp_shexp.weight", (model.hidden_size,), 1 / math.sqrt(model.hidden_size))
        yield from list_ffn(model, model.shared_expert_size, "_shexp")
    if model.architecture == "deepseek2":
        if "lite" not in model.variants:
            yield make_normal("exp_probs_b.bias", (model.expert_count,), 0.8 / model.expert_count)
        yield from list_ffn(model, model.expert_size * model.shared_expert_count, "_shexp")
