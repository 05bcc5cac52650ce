"""Nemotron-H with experts: each layer is one of Mamba-2, attention and MoE."""

from collections.abc import Iterator
from dataclasses import replace

from ..config import CONV_KERNEL_SIZE, ModelConfig
from ..metadata import Metadata
from ..tensors import (
    TensorSpec,
    list_attention,
    list_embeddings,
    make_matrix,
    make_norm,
    make_normal,
    make_router,
    make_uniform,
)

MODEL = ModelConfig(
    "nemotron_h_moe", "Nemotron-3-Nano-30B-A3B", layer_count=52, hidden_size=2688, norm_epsilon=1e-5,
    head_count=32, kv_head_count=2, head_dim=128, vocab_size=131072, context_length=262144, rope_base=1e4,
    expert_count=128, active_expert_count=6, expert_size=1856, shared_expert_size=3712,
)  # fmt: skip
LAYER_TYPES = "MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME"  # Mamba-2, experts, and * for attention
SSM_HEAD_COUNT = 64
SSM_INNER_SIZE = 4096
SSM_STATE_SIZE = 128
SSM_GROUP_COUNT = 8
list_global_tensors = list_embeddings


def get_layer_type(layer: int) -> str:
    return LAYER_TYPES[layer % len(LAYER_TYPES)]


def build_keys(model: ModelConfig) -> Metadata:
    layer_types = [get_layer_type(layer) for layer in range(model.layer_count)]
    return {
        "feed_forward_length": [model.expert_size if kind == "E" else 0 for kind in layer_types],
        "attention.head_count_kv": [model.kv_head_count if kind == "*" else 0 for kind in layer_types],
        "attention.key_length": model.head_dim,
        "attention.value_length": model.head_dim,
        "attention.layer_norm_epsilon": model.norm_epsilon,
        "expert_shared_feed_forward_length": model.shared_expert_size,
        "expert_shared_count": 1,
        "expert_weights_norm": True,
        "expert_weights_scale": 2.5,
        "ssm.conv_kernel": CONV_KERNEL_SIZE,
        "ssm.inner_size": SSM_INNER_SIZE,
        "ssm.state_size": SSM_STATE_SIZE,
        "ssm.group_count": SSM_GROUP_COUNT,
        "ssm.time_step_rank": SSM_HEAD_COUNT,
        "rope.scaling.finetuned": False,
    }


def list_layer(model: ModelConfig, layer: int) -> Iterator[TensorSpec]:
    yield make_norm("attn_norm", model.hidden_size)
    yield from {"M": list_mamba2, "*": list_attention, "E": list_experts}[get_layer_type(layer)](model)


def list_mamba2(model: ModelConfig) -> Iterator[TensorSpec]:
    conv_size = SSM_INNER_SIZE + 2 * SSM_GROUP_COUNT * SSM_STATE_SIZE
    yield make_matrix("ssm_in", SSM_INNER_SIZE + conv_size + SSM_HEAD_COUNT, model.hidden_size)
    yield make_normal("ssm_conv1d.weight", (conv_size, CONV_KERNEL_SIZE), 0.5)
    yield make_normal("ssm_conv1d.bias", (conv_size,), 0.1)
    yield make_uniform("ssm_dt.bias", SSM_HEAD_COUNT, -3.0, -1.0)
    yield replace(make_uniform("ssm_a", SSM_HEAD_COUNT, -1.0, -0.05), shape=(SSM_HEAD_COUNT, 1))
    yield make_normal("ssm_d", (SSM_HEAD_COUNT, 1), 0.1, mean=1.0)
    yield make_normal("ssm_norm.weight", (SSM_GROUP_COUNT, SSM_INNER_SIZE // SSM_GROUP_COUNT), 0.1, mean=1.0)
    yield make_matrix("ssm_out", model.hidden_size, SSM_INNER_SIZE, gain=0.5)


def list_experts(model: ModelConfig) -> Iterator[TensorSpec]:
    yield make_router(model)
    yield make_normal("exp_probs_b.bias", (model.expert_count,), 0.8 / model.expert_count)
    yield make_matrix("ffn_up_exps", model.expert_count, model.expert_size, model.hidden_size)
    yield make_matrix("ffn_down_exps", model.expert_count, model.hidden_size, model.expert_size, gain=0.2)
    yield make_matrix("ffn_up_shexp", model.shared_expert_size, model.hidden_size)
    yield make_matrix("ffn_down_shexp", model.hidden_size, model.shared_expert_size, gain=0.2)
