"""Config values that several models share."""

from typing import Any

Config = dict[str, Any]
TOKEN_COUNT = 150
SIZES = {
    "vocab_size": 320, "hidden_size": 96, "intermediate_size": 160, "num_hidden_layers": 2, "max_position_embeddings": 1024,
    "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32, "rms_norm_eps": 1e-6, "tie_word_embeddings": False,
}  # fmt: skip
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
SHARED = {"shared_expert_intermediate_size": 64}
GROUPS = {"n_routed_experts": 12, "n_group": 4, "topk_group": 2, "num_experts_per_tok": 3}
DELTA_NET = {
    "num_hidden_layers": 3, "full_attention_interval": 2, "head_dim": 64, "linear_key_head_dim": 32,
    "linear_value_head_dim": 32, "linear_num_key_heads": 2, "linear_num_value_heads": 6,
    "rope_parameters": {"rope_theta": 1e4, "partial_rotary_factor": 0.25, "mrope_section": [3, 3, 2], "mrope_interleaved": True},
}  # fmt: skip
MLA = {
    "num_key_value_heads": 4, "q_lora_rank": 64, "kv_lora_rank": 64, "qk_nope_head_dim": 48, "qk_rope_head_dim": 32,
    "v_head_dim": 40, "n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32,
    "first_k_dense_replace": 1, "routed_scaling_factor": 1.8,
}  # fmt: skip
QWEN_VISION = {
    "depth": 1,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_heads": 2,
    "out_hidden_size": 96,
    "patch_size": 2,
}
VIT = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
WINDOW = {"sliding_window": 20}
LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 32}


def make_rope_config(rope_type: str, **settings: Any) -> Config:
    return {"rope_parameters": {"rope_type": rope_type, "rope_theta": 1e4, **settings}}


GLM_VISION = QWEN_VISION | {"image_size": 8}
GLM_VISION_ROPE = make_rope_config("default", partial_rotary_factor=0.5, mrope_section=[2, 3, 3])
ROPE_SCALING: Config = {"factor": 8.0, "original_max_position_embeddings": 128}
DEEPSEEK_YARN = make_rope_config("yarn", mscale=0.707, mscale_all_dim=0.707, **ROPE_SCALING)
# transformers picks a table by the sequence's length and the host by its context; both pass 128 here.
LONGROPE = make_rope_config(
    "longrope", long_factor=list(range(1, 17)), short_factor=[1.5] * 16, original_max_position_embeddings=128
)


def convert_to_transformers_4(config: Config) -> None:
    """Write the RoPE config in the format of transformers 4, which most published checkpoints have."""
    scaling = config.pop("rope_parameters")
    config["rope_theta"] = scaling.pop("rope_theta")
    scaling["type"] = scaling.pop("rope_type")
    config["rope_scaling"] = None if scaling["type"] == "default" else scaling
