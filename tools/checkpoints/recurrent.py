"""Decoders with selective scans or Kimi delta attention."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from .decoders import GRANITE_4, convert_to_granite_4
from .model import Model
from .settings import LOCAL_EXPERTS, MLA, Config, convert_to_transformers_4

CHUNK_SIZE = 64  # less than the token count
# With a model type that transformers lacks, the converter reads config.json as it is, with no keys renamed or added.
RAW_CONFIG = {"model_type": "unregistered"}
NEMOTRON = {
    "mamba_num_heads": 8, "mamba_head_dim": 16, "n_groups": 2, "ssm_state_size": 32, "chunk_size": CHUNK_SIZE,
    "layer_norm_epsilon": 1e-5,
}  # fmt: skip
NEMOTRON_MOE = NEMOTRON | {
    "hybrid_override_pattern": "ME*E", "n_routed_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 32,
    "moe_shared_expert_intermediate_size": 64, "routed_scaling_factor": 1.5,
}  # fmt: skip
GRANITE_HYBRID = GRANITE_4 | {
    "layer_types": ["mamba", "attention"], "mamba_d_head": 64, "mamba_d_state": 32, "mamba_chunk_size": CHUNK_SIZE,
}  # fmt: skip
MAMBA2 = {"num_heads": 6, "n_groups": 3, "state_size": 32, "chunk_size": CHUNK_SIZE, "intermediate_size": 192}
ZAMBA = {"head_dim": 48, "num_hidden_layers": 4, "layers_block_type": ["hybrid", "mamba", "hybrid", "hybrid"]}
ZAMBA2 = ZAMBA | {"n_mamba_heads": 6, "mamba_d_state": 16, "adapter_rank": 8, "chunk_size": CHUNK_SIZE}
DELTA_ATTENTION = MLA | {"num_hidden_layers": 3, "pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 0}
del DELTA_ATTENTION["n_routed_experts"]
KIMI_LAYERS = {
    "full_attn_layers": [2],
    "kda_layers": [1, 3],
    "head_dim": 32,
    "num_heads": 4,
    "short_conv_kernel_size": 4,
}
LING = DELTA_ATTENTION | {"num_local_experts": 12, "n_group": 4, "topk_group": 2, "num_experts_per_tok": 3}


@dataclass
class RecurrentModel(Model):
    # Modules of the published checkpoints that the text decoder does not use. Each gets one tensor.
    unused_modules: tuple[str, ...] = ()

    def rename_tensor(self, name: str) -> str:
        """Return the name that a tensor has in the published checkpoints."""
        return name

    def save_model(self, directory: Path) -> None:
        super().save_model(directory)
        path = directory / "model.safetensors"
        tensors = {self.rename_tensor(name): tensor for name, tensor in load_file(path).items()}
        save_file(tensors | {f"{module}.weight": np.zeros(4, np.float32) for module in self.unused_modules}, path)

    def build_settings(self) -> Config:
        settings = super().build_settings()
        if "layer_norm_epsilon" in self.settings or self.class_name.startswith("Mamba2"):
            settings.pop("rms_norm_eps")
        return settings

    def describe_tensor(self, name: str, saved: NDArray[Any]) -> Config:
        description = super().describe_tensor(name, saved)
        if name.endswith(("embeddings.weight", "embedding.weight")):
            description["spread"] = round(math.sqrt(3), 3)
        elif name.endswith("A_log"):  # some decays are slow enough to carry the state across chunks
            description |= {"mean": -2, "spread": 2.5}
        return description


@dataclass
class NemotronOmniModel(RecurrentModel):
    """The text decoder in the layout of the published multimodal checkpoints."""

    def rename_tensor(self, name: str) -> str:
        return f"language_model.{name}"

    def load_model(self, directory: Path) -> Any:
        path = directory / "model.safetensors"
        tensors = {name.removeprefix("language_model."): tensor for name, tensor in load_file(path).items()}
        save_file(tensors, path, {"format": "pt"})
        return super().load_model(directory)


@dataclass
class KimiModel(RecurrentModel):
    def rename_tensor(self, name: str) -> str:
        return name.replace("layers.0.block_sparse_moe", "layers.0.mlp")


def rename_keys(config: Config, names: dict[str, str]) -> None:
    for saved_name, published_name in names.items():
        config[published_name] = config.pop(saved_name)


def convert_to_published_nemotron(config: Config) -> None:
    """Write the layer types as a pattern. A dense model has no expert keys."""
    symbols = {"linear_attention": "M", "moe": "E", "full_attention": "*", "mlp": "-"}
    pattern = "".join(symbols[layer_type] for layer_type in config.pop("layers_block_type"))
    config |= {"hybrid_override_pattern": pattern, "num_hidden_layers": len(pattern)}
    if "E" not in pattern:
        for key in [key for key in config if "expert" in key or "moe" in key]:
            del config[key]


def convert_to_nemotron_omni(config: Config) -> None:
    text_config = dict(config)
    config.clear()
    config |= {"model_type": "NemotronH_Nano_Omni_Reasoning_V3", "llm_config": text_config}


def convert_to_published_granite(config: Config) -> None:
    convert_to_transformers_4(config)
    config["layer_types"] = GRANITE_HYBRID["layer_types"]
    config["position_embedding_type"] = "nope"


def convert_to_published_kimi(config: Config) -> None:
    config |= {"moe_router_activation_func": "sigmoid", "mla_use_nope": True}


def convert_to_published_ling(config: Config) -> None:
    convert_to_transformers_4(config)
    rename_keys(config, {"moe_renormalize": "norm_topk_prob", "model_max_length": "max_position_embeddings"})
    rename_keys(config, {"num_expert_group": "n_group", "num_experts_per_token": "num_experts_per_tok"})
    config |= {
        "architectures": ["BailingMoeV3ForCausalLM"], "head_dim": 32, "partial_rotary_factor": 0.5,
        "no_kda_lora": True, "gated_attention_proj_granularity_type": "head_wise", "score_function": "sigmoid",
        "moe_shared_expert_intermediate_size": 32, "num_nextn_predict_layers": 0,
    }  # fmt: skip


MODELS = {
    "nemotron-h": RecurrentModel(
        "NemotronHForCausalLM",
        NEMOTRON | {"hybrid_override_pattern": "M-*M"},
        convert_to_published_nemotron,
        converter_config=RAW_CONFIG,
    ),
    "nemotron-h-moe": RecurrentModel("NemotronHForCausalLM", NEMOTRON_MOE, convert_to_published_nemotron),
    "nemotron-h-latent": RecurrentModel(
        "NemotronHForCausalLM", NEMOTRON_MOE | {"moe_latent_size": 64, "n_group": 4, "topk_group": 2}
    ),
    "nemotron-h-omni": NemotronOmniModel(
        "NemotronHForCausalLM",
        NEMOTRON_MOE,
        convert_to_nemotron_omni,
        stacked_experts=True,
        converter_variants={},
        unused_modules=(
            "vision_model.0",
            "mlp1.0",
            "sound_encoder.0",
            "sound_projection.0",
            "language_model.mtp.layers.0.enorm",
        ),
    ),
    "granite4-moe": Model(
        "GraniteMoeHybridForCausalLM",
        GRANITE_4 | LOCAL_EXPERTS | {"shared_intermediate_size": 64, "position_embedding_type": "rope"},
        convert_to_granite_4,
    ),
    "granitehybrid": RecurrentModel("GraniteMoeHybridForCausalLM", GRANITE_HYBRID, convert_to_published_granite),
    "granitehybrid-moe": RecurrentModel(
        "GraniteMoeHybridForCausalLM",
        GRANITE_HYBRID | LOCAL_EXPERTS | {"shared_intermediate_size": 64},
        convert_to_published_granite,
    ),
    "mamba2": RecurrentModel("Mamba2ForCausalLM", MAMBA2, converter_variants={"default": []}),
    "mamba2-limits": RecurrentModel(
        "Mamba2ForCausalLM", MAMBA2 | {"time_step_limit": [0.2, 0.5], "use_bias": True}, converter_variants={}
    ),
    "zamba": RecurrentModel("ZambaForCausalLM", ZAMBA | {"tie_word_embeddings": True}, converter_variants={}),
    "zamba2": RecurrentModel(
        "Zamba2ForCausalLM",
        ZAMBA2 | {"num_mem_blocks": 2, "mamba_ngroups": 2, "time_step_min": 0.2, "tie_word_embeddings": True},
        converter_variants={},
    ),
    "zamba2-rope": RecurrentModel(
        "Zamba2ForCausalLM",
        ZAMBA2
        | {"use_mem_rope": True, "use_shared_attention_adapter": True}
        | {"num_key_value_heads": 4, "tie_word_embeddings": True},
        converter_variants={},
    ),
    "kimi-linear": KimiModel(
        "KimiLinearForCausalLM",
        DELTA_ATTENTION | {"num_local_experts": 4, "q_lora_rank": None, "linear_attn_config": KIMI_LAYERS},
        convert_to_published_kimi,
    ),
    "bailingmoe3": RecurrentModel(
        "BailingHybridForCausalLM",
        LING
        | {"num_hidden_layers": 2, "layer_group_size": 2}
        | {"expert_swiglu_limit_list": [0, 0.7], "share_expert_swiglu_limit_list": [0, 1]},
        convert_to_published_ling,
        converter_config=RAW_CONFIG,
    ),
    "bailingmoe3-softplus": RecurrentModel(
        "BailingHybridForCausalLM",
        LING | {"layer_group_size": 2, "kda_safe_gate": False, "q_lora_rank": None},
        stacked_experts=True,
        unused_modules=("model.layers.3.enorm",),
        converter_variants={},
    ),
}
