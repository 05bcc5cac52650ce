"""Gemma 3n and Gemma 4, which have per-layer embeddings and shared KV caches."""

from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from .model import Model
from .settings import SIZES, VIT, WINDOW, Config


class Gemma(Model):
    def describe_tensor(self, name: str, saved: NDArray[Any]) -> Config:
        description = super().describe_tensor(name, saved)
        if name.endswith("q_norm.weight"):  # attention scores are not divided by the root of head_dim
            description |= {"mean": 0.25, "spread": 0.07}
        elif name.endswith("modality_router.weight"):  # its input is divided by hidden_size
            description["spread"] = 8.0
        elif name.endswith("_coefs.weight"):
            description["spread"] = 0.3
        return description

    def write_converter_files(self, directory: Path, config: Config) -> None:
        super().write_converter_files(directory, {"model_type": "gemma3_text", "vocab_size": SIZES["vocab_size"]})


class TextOnlyGemma(Gemma):
    """Gemma 3n with ids past its per-layer table, which stand for images and audio and have no logits in the host."""

    def load_model(self, directory: Path) -> Any:
        model = super().load_model(directory)
        model.lm_head.register_forward_hook(lambda _module, _inputs, logits: logits[..., : SIZES["vocab_size"]])
        return model


def convert_to_global_keys(config: Config) -> None:
    """Write the sizes of the full attention layers as the published checkpoints do."""
    text_config = config["text_config"]
    overrides = text_config.pop("per_layer_config").popitem()[1]
    text_config["global_head_dim"] = overrides["head_dim"]
    text_config["num_global_key_value_heads"] = overrides.get("num_key_value_heads")


LAYER_TYPES = ["sliding_attention", "full_attention"]
GEMMA_4: Config = WINDOW | {
    "layer_types": LAYER_TYPES, "global_head_dim": 64, "final_logit_softcapping": 10.0, "tie_word_embeddings": True,
}  # fmt: skip
KEYS_AS_VALUES: Config = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
SHARED_KV: Config = {
    "num_hidden_layers": 5, "layer_types": ["sliding_attention", *LAYER_TYPES * 2], "num_kv_shared_layers": 2,
    "hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": SIZES["vocab_size"],
}  # fmt: skip

GEMMA_3N: Config = WINDOW | SHARED_KV | {
    "activation_sparsity_pattern": [0.95, 0.7, 0.0, 0.0, 0.0], "laurel_rank": 32, "tie_word_embeddings": True,
}  # fmt: skip

MODELS = {
    "gemma3n": Gemma("Gemma3nForCausalLM", GEMMA_3N, converter_variants={"default": []}),
    "gemma3n-media-tokens": TextOnlyGemma(
        "Gemma3nForCausalLM",
        GEMMA_3N | {"vocab_size": SIZES["vocab_size"] + 32, "intermediate_size": [64, 32, 64, 32, 64]},
        converter_variants={},
    ),
    "gemma4-e2b": Gemma("Gemma4ForCausalLM", GEMMA_4 | SHARED_KV | {"use_double_wide_mlp": True}),
    "gemma4-moe": Gemma(
        "Gemma4ForConditionalGeneration",
        GEMMA_4
        | KEYS_AS_VALUES
        | {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32}
        | {"hidden_size_per_layer_input": 0},
        convert_to_global_keys,
        vision_config=VIT | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 4, "patch_size": 2},
    ),
    "gemma4-unified": Gemma(
        "Gemma4UnifiedForConditionalGeneration",
        GEMMA_4 | KEYS_AS_VALUES,
        vision_config={"patch_size": 2, "mm_embed_dim": 16, "mm_posemb_size": 4, "output_proj_dims": 16},
    ),
}
