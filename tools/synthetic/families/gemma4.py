"""Gemma 4: five sliding window layers to each global one, and experts beside a dense FFN."""

from collections.abc import Iterator

import numpy as np

from ..config import ModelConfig
from ..metadata import Metadata
from ..tensors import TensorSpec, list_ffn, make_constant, make_matrix, make_norm, make_router

MODEL = ModelConfig(
    "gemma4", "Gemma-4-26B-A4B", layer_count=30, hidden_size=2816, intermediate_size=2112,
    head_count=16, kv_head_count=8, head_dim=256, vocab_size=262144, context_length=262144, rope_base=1e6,
    expert_count=128, active_expert_count=8, expert_size=704, variants=frozenset({"tied", "fused"}),
)  # fmt: skip
GLOBAL_HEAD_DIM = 512
GLOBAL_KV_HEAD_COUNT = 2
NORMS = "attn_norm post_attention_norm ffn_norm pre_ffw_norm_2 post_ffw_norm_1 post_ffw_norm_2 post_ffw_norm"


def is_sliding(layer: int) -> bool:
    return layer % 6 != 5


def build_keys(model: ModelConfig) -> Metadata:
    pattern = [is_sliding(layer) for layer in range(model.layer_count)]
    return {
        "attention.head_count_kv": [model.kv_head_count if sliding else GLOBAL_KV_HEAD_COUNT for sliding in pattern],
        "attention.key_length": GLOBAL_HEAD_DIM,
        "attention.value_length": GLOBAL_HEAD_DIM,
        "attention.key_length_swa": model.head_dim,
        "attention.value_length_swa": model.head_dim,
        "attention.sliding_window": 1024,
        "attention.sliding_window_pattern": pattern,
        "attention.shared_kv_layers": 0,
        "embedding_length_per_layer_input": 0,
        "final_logit_softcapping": 30.0,
        "rope.dimension_count": GLOBAL_HEAD_DIM,
        "rope.dimension_count_swa": model.head_dim,
        "rope.freq_base_swa": 1e4,
    }


def list_global_tensors(model: ModelConfig) -> Iterator[TensorSpec]:
    is_rotated = np.arange(GLOBAL_HEAD_DIM // 2) < GLOBAL_HEAD_DIM // 8
    yield make_constant("rope_freqs.weight", np.where(is_rotated, 1.0, 1e30))
    yield make_matrix("token_embd", model.vocab_size, model.hidden_size, gain=2)
    yield make_norm("output_norm", model.hidden_size)


def list_layer(model: ModelConfig, layer: int) -> Iterator[TensorSpec]:
    head_dim = model.head_dim if is_sliding(layer) else GLOBAL_HEAD_DIM
    kv_size = head_dim * (model.kv_head_count if is_sliding(layer) else GLOBAL_KV_HEAD_COUNT)
    for module in NORMS.split():
        yield make_norm(module, model.hidden_size)
    yield make_matrix("attn_q", model.head_count * head_dim, model.hidden_size)
    yield make_matrix("attn_k", kv_size, model.hidden_size)
    if is_sliding(layer):  # a global layer's values come from its keys' projection
        yield make_matrix("attn_v", kv_size, model.hidden_size)
    yield make_norm("attn_q_norm", head_dim)
    yield make_norm("attn_k_norm", head_dim, head_dim**-0.5)  # the scores have no other scale
    yield make_matrix("attn_output", model.hidden_size, model.head_count * head_dim)
    yield from list_ffn(model, model.intermediate_size)
    yield make_router(model)
    yield make_constant("ffn_gate_inp.scale", np.full(model.hidden_size, model.hidden_size**0.5))
    yield make_matrix("ffn_gate_up_exps", model.expert_count, 2 * model.expert_size, model.hidden_size)
    yield make_matrix("ffn_down_exps", model.expert_count, model.hidden_size, model.expert_size)
    yield make_constant("ffn_down_exps.scale", np.linspace(0.9, 1.1, model.expert_count))
    yield make_constant("layer_output_scale.weight", np.full(1, 0.9))
