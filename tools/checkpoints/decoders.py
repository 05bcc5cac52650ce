"""Decoders with full, sliding window or latent attention, short convolutions or the gated delta rule."""

import math

from .model import Model
from .settings import (
    DEEPSEEK_YARN,
    DELTA_NET,
    EXPERTS,
    GROUPS,
    LOCAL_EXPERTS,
    LONGROPE,
    MLA,
    QWEN_VISION,
    ROPE_SCALING,
    SHARED,
    VIT,
    WINDOW,
    Config,
    convert_to_transformers_4,
    make_rope_config,
)

GRANITE = {
    "head_dim": 24, "embedding_multiplier": 3.0, "residual_multiplier": 0.6, "logits_scaling": 1.5,
    "attention_multiplier": 0.125,
}  # fmt: skip
GRANITE_4 = GRANITE | {
    "layer_types": ["attention"] * 2, "num_local_experts": 0, "num_experts_per_tok": 0, "shared_intermediate_size": 160,
    "mamba_n_heads": 3,
}  # fmt: skip


def convert_to_minicpm(config: Config) -> None:
    """MiniCPM's code is not in transformers, but Granite has its three scales under other names."""
    convert_to_transformers_4(config)
    config["model_type"] = "minicpm"
    config["scale_emb"] = config.pop("embedding_multiplier")
    config["scale_depth"] = config.pop("residual_multiplier") * math.sqrt(config["num_hidden_layers"])
    config["dim_model_base"] = config["hidden_size"] / config.pop("logits_scaling")


def convert_to_granite_4(config: Config) -> None:
    """Write the layer types as the published checkpoints do."""
    convert_to_transformers_4(config)
    config["layer_types"] = ["attention"] * config["num_hidden_layers"]


def convert_to_olmo_3(config: Config) -> None:
    """Write one RoPE config, as the published checkpoints do. Its scaling applies only to full attention."""
    config["rope_scaling"] = config.pop("rope_parameters")["full_attention"]
    config["rope_theta"] = config["rope_scaling"].pop("rope_theta")


MODELS = {
    "llama": Model(
        "LlamaForCausalLM",
        make_rope_config("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **ROPE_SCALING),
        convert_to_transformers_4,
    ),
    "llama-biases": Model("LlamaForCausalLM", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
    "mistral": Model("MistralForCausalLM", {"sliding_window": None} | make_rope_config("linear", factor=2.0)),
    "qwen2": Model(
        "Qwen2ForCausalLM", {"head_dim": 24} | make_rope_config("yarn", **ROPE_SCALING), convert_to_transformers_4
    ),
    "qwen3": Model(
        "Qwen3ForCausalLM",
        {"tie_word_embeddings": True} | make_rope_config("yarn", attention_factor=1.1, **ROPE_SCALING),
    ),
    "qwen3moe": Model("Qwen3MoeForCausalLM", EXPERTS | {"norm_topk_prob": True}, convert_to_transformers_4),
    "qwen35": Model("Qwen3_5ForCausalLM", DELTA_NET),
    "qwen35moe": Model(
        "Qwen3_5MoeForConditionalGeneration",
        DELTA_NET | EXPERTS | SHARED,
        stacked_experts=True,
        vision_config=QWEN_VISION,
        has_mtp=True,
    ),
    "qwen35moe-text": Model("Qwen3_5MoeForCausalLM", DELTA_NET | EXPERTS | {"shared_expert_intermediate_size": 32}),
    "deepseek-v2": Model(
        "DeepseekV2ForCausalLM", MLA | DEEPSEEK_YARN | {"q_lora_rank": None}, convert_to_transformers_4
    ),
    "deepseek-v3": Model("DeepseekV3ForCausalLM", MLA | DEEPSEEK_YARN | GROUPS),
    "glm4-moe-lite": Model("Glm4MoeLiteForCausalLM", MLA),
    "minicpm": Model(
        "GraniteForCausalLM",
        LONGROPE
        | {
            "embedding_multiplier": 3.0,
            "residual_multiplier": 0.6,
            "logits_scaling": 1.5,
            "attention_multiplier": 32**-0.5,
        },
        convert_to_minicpm,
    ),
    "gpt2": Model("GPT2LMHeadModel", {"tie_word_embeddings": True, "bos_token_id": 0, "eos_token_id": 0}),
    "gemma3": Model(
        "Gemma3ForCausalLM",
        {
            "num_hidden_layers": 4,
            "sliding_window": 20,
            "sliding_window_pattern": 3,
            "query_pre_attn_scalar": 24,
            "final_logit_softcapping": 30.0,
        }
        | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    ),
    "lfm2": Model(
        "Lfm2ForCausalLM",
        {"num_hidden_layers": 3, "full_attn_idxs": [1], "head_dim": 24, "rms_norm_eps": None, "block_multiple_of": 32},
    ),
    "lfm2moe": Model(
        "Lfm2MoeForCausalLM",
        EXPERTS
        | {"num_hidden_layers": 3, "layer_types": ["conv", "full_attention", "conv"], "num_dense_layers": 1}
        | {"head_dim": 24, "rms_norm_eps": 1e-5, "tie_word_embeddings": True},
    ),
    "mixtral": Model("MixtralForCausalLM", LOCAL_EXPERTS),
    "mistral-window": Model("MistralForCausalLM", WINDOW),
    "ministral": Model("MinistralForCausalLM", WINDOW | {"layer_types": ["full_attention", "sliding_attention"]}),
    "mistral3": Model(
        "Mistral3ForConditionalGeneration",
        {"model_type": "ministral3"}
        | make_rope_config(
            "yarn",
            factor=32.0,
            original_max_position_embeddings=32,
            mscale=1.0,
            mscale_all_dim=1.0,
            llama_4_scaling_beta=0.1,
        ),
        vision_config=VIT,
    ),
    "gemma2": Model(
        "Gemma2ForCausalLM",
        WINDOW | {"query_pre_attn_scalar": 32, "attn_logit_softcapping": 3.0, "tie_word_embeddings": True},
    ),
    "gemma3-vision": Model(
        "Gemma3ForConditionalGeneration",
        WINDOW | {"layer_types": ["full_attention", "sliding_attention"], "tie_word_embeddings": True},
        vision_config=VIT,
    ),
    "granite": Model("GraniteForCausalLM", GRANITE),
    "granite4": Model(
        "GraniteMoeHybridForCausalLM", GRANITE_4 | {"position_embedding_type": "rope"}, convert_to_granite_4
    ),
    "granite4-nope": Model("GraniteMoeHybridForCausalLM", GRANITE_4 | {"shared_intermediate_size": 64}),
    "granitemoe": Model("GraniteMoeSharedForCausalLM", GRANITE | LOCAL_EXPERTS | {"shared_intermediate_size": 64}),
    "smollm3": Model("SmolLM3ForCausalLM", {"num_hidden_layers": 4, "head_dim": 24, "pad_token_id": 0}),
    "olmo2": Model("Olmo2ForCausalLM", {"head_dim": 24}),
    "olmo3": Model(
        "Olmo3ForCausalLM",
        WINDOW
        | {"head_dim": 24, "layer_types": ["sliding_attention", "full_attention"]}
        | {"rope_scaling": {"rope_type": "yarn", "attention_factor": 1.1, **ROPE_SCALING}},
        convert_to_olmo_3,
    ),
    "olmoe": Model(
        "OlmoeForCausalLM",
        {"num_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 32}
        | {"head_dim": 24, "num_key_value_heads": 4, "rms_norm_eps": 1e-5},
    ),
    "phi3": Model(
        "Phi3ForCausalLM",
        {"head_dim": 24, "pad_token_id": 0, "original_max_position_embeddings": 128}
        | make_rope_config(
            "longrope", long_factor=list(range(1, 10)), short_factor=[1.5] * 9, partial_rotary_factor=0.75
        ),
    ),
    "phi3-window": Model("Phi3ForCausalLM", WINDOW | {"head_dim": 24, "pad_token_id": 0}),
    "qwen2moe": Model("Qwen2MoeForCausalLM", EXPERTS | SHARED | {"head_dim": 24}),
    "qwen3next": Model(
        "Qwen3NextForCausalLM",
        DELTA_NET | EXPERTS | SHARED | make_rope_config("default", partial_rotary_factor=0.25),
        has_mtp=True,
    ),
    "gptneox": Model("GPTNeoXForCausalLM", {"head_dim": 24, "num_key_value_heads": 4}),
    # Settings that llama.cpp's converter can represent, where the cases above have some that it cannot.
    "qwen3-untruncated-yarn": Model("Qwen3ForCausalLM", make_rope_config("yarn", truncate=False, **ROPE_SCALING)),
    "minicpm4": Model(
        "GraniteForCausalLM",
        make_rope_config(
            "longrope", long_factor=[1.5] * 12, short_factor=[1.5] * 12, original_max_position_embeddings=1024
        )
        | {"head_dim": 24, "attention_multiplier": 24**-0.5}
        | {"embedding_multiplier": 3.0, "residual_multiplier": 0.6, "logits_scaling": 1.5},
        convert_to_minicpm,
    ),
    "gemma3-published": Model(
        "Gemma3ForCausalLM", {"num_hidden_layers": 6, "sliding_window": 20, "query_pre_attn_scalar": 32}
    ),
    "bert-mean": Model("BertModel", {"num_key_value_heads": 4, "head_dim": 24}, pooling="mean_tokens"),
    "qwen2-mean": Model("Qwen2Model", {"head_dim": 24}, pooling="mean_tokens"),
    "qwen3-last": Model("Qwen3Model", {}, pooling="lasttoken"),
    "qwen35-last": Model("Qwen3_5TextModel", DELTA_NET, pooling="lasttoken"),
}


# The converter loses these models' head size, sliding window, window pattern or position embedding type.
for name in ("minicpm", "mistral-window", "ministral", "gemma3", "gemma3-vision", "granite4-nope"):
    MODELS[name].converter_variants = {}
MODELS["gptneox"].converter_variants = {}  # the converter fails on this config with a KeyError for rotary_pct
for name in ("qwen35moe", "qwen35moe-text"):  # the converter rejects this option for other architectures' experts
    MODELS[name].converter_variants["fused"].append("--fuse-gate-up-exps")
MODELS["qwen35moe"].converter_variants["no-mtp"] = ["--no-mtp"]

MODELS["deepseek-v3"].converter_config = {"scoring_func": "sigmoid"}
MODELS["glm4-moe-lite"].converter_config = {
    "scoring_func": "sigmoid",
    "num_nextn_predict_layers": 1,
    "first_k_dense_replace": 1,
}
MODELS["gpt2"].converter_config = {"n_ctx": 1024}
MODELS["minicpm4"].converter_config = {"architectures": ["MiniCPMForCausalLM"]}
for name in ("qwen35", "qwen35moe-text"):  # these announce an MTP layer and have no tensors for it
    MODELS[name].converter_config = {"mtp_num_hidden_layers": 1}
