"""The architecture's GGUF metadata."""

import math

import numpy as np
from numpy.typing import NDArray

from .config import CONV_KERNEL_SIZE, FULL_ATTENTION_INTERVAL, ModelConfig

Metadata = dict[str, bool | int | float | str | list[int] | list[float] | list[str] | list[bool] | NDArray[np.uint64]]


def build_common_keys(model: ModelConfig) -> Metadata:
    keys: Metadata = {
        "block_count": model.block_count,
        "context_length": model.context_length,
        "embedding_length": model.hidden_size,
        "attention.head_count": model.head_count,
        "attention.head_count_kv": model.kv_head_count or 1,
        "rope.freq_base": model.rope_base,
        "attention.layer_norm_rms_epsilon": model.norm_epsilon,
    }
    if model.intermediate_size:
        keys["feed_forward_length"] = model.intermediate_size
    if model.expert_count:
        keys["expert_count"] = model.expert_count
        keys["expert_used_count"] = model.active_expert_count
        keys["expert_feed_forward_length"] = model.expert_size
    # Some files omit these keys, so that the tests cover a reader's defaults.
    if model.architecture in ("llama", "qwen3moe", "qwen35moe"):
        keys["attention.key_length"] = model.head_dim
        keys["attention.value_length"] = model.head_dim
    if model.architecture not in ("qwen2", "qwen3moe"):
        keys["rope.dimension_count"] = model.rope_dim or model.head_dim
    if "yarn" in model.variants:
        keys |= build_yarn_keys(model)
    if model.architecture in EXTRA_KEY_BUILDERS:
        keys |= EXTRA_KEY_BUILDERS[model.architecture](model)
    return keys


def build_yarn_keys(model: ModelConfig) -> Metadata:
    keys: Metadata = {
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": 4.0,
        "rope.scaling.original_context_length": min(4096, model.context_length // 4),
    }
    if model.architecture == "deepseek2":
        keys["rope.scaling.factor"] = 40.0
        keys["rope.scaling.yarn_log_multiplier"] = 0.0707
    return keys


def build_minicpm_keys(model: ModelConfig) -> Metadata:
    keys: Metadata = {
        "embedding_scale": model.embedding_scale,
        "residual_scale": 1.4 / math.sqrt(max(model.layer_count, 8)),
        "logit_scale": model.logit_divisor,
    }
    if model.uses_longrope:
        keys["rope.scaling.type"] = "longrope"
        keys["rope.scaling.original_context_length"] = model.original_context_length
    return keys


def build_qwen35moe_keys(model: ModelConfig) -> Metadata:
    keys: Metadata = {
        "rope.dimension_sections": [11, 11, 10, 0],
        "full_attention_interval": FULL_ATTENTION_INTERVAL,
        "expert_shared_feed_forward_length": model.shared_expert_size,
        "ssm.conv_kernel": CONV_KERNEL_SIZE,
        "ssm.state_size": model.delta_head_dim,
        "ssm.group_count": model.delta_key_head_count,
        "ssm.time_step_rank": model.delta_value_head_count,
        "ssm.inner_size": model.delta_value_head_count * model.delta_head_dim,
    }
    if "mtp" in model.variants:
        keys["nextn_predict_layers"] = 1
    return keys


def build_deepseek2_keys(model: ModelConfig) -> Metadata:
    keys: Metadata = {
        "vocab_size": model.vocab_size,
        "leading_dense_block_count": 1,
        "attention.kv_lora_rank": model.kv_lora_rank,
        "expert_shared_count": model.shared_expert_count,
        "expert_weights_scale": 1.0,
    }
    if "lite" not in model.variants:
        keys["expert_weights_scale"] = 1.8
        keys["attention.q_lora_rank"] = model.q_lora_rank
        keys["expert_gating_func"] = 2  # sigmoid
        keys["expert_weights_norm"] = True
        keys["expert_group_count"] = 1
        keys["expert_group_used_count"] = 1
    if "groups" in model.variants:
        keys["expert_group_count"] = 4
        keys["expert_group_used_count"] = 2
    key_head_dim = model.nope_head_dim + model.rope_dim
    if "legacy" in model.variants:
        keys["attention.head_count_kv"] = model.head_count
        keys["attention.key_length"] = key_head_dim
        keys["attention.value_length"] = model.value_head_dim
    else:
        keys["attention.key_length"] = model.kv_lora_rank + model.rope_dim
        keys["attention.value_length"] = model.kv_lora_rank
        keys["attention.key_length_mla"] = key_head_dim
        keys["attention.value_length_mla"] = model.value_head_dim
    return keys


EXTRA_KEY_BUILDERS = {
    "minicpm": build_minicpm_keys,
    "qwen35moe": build_qwen35moe_keys,
    "deepseek2": build_deepseek2_keys,
}
