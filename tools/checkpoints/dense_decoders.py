"""Dense decoders that differ from Llama in their norms, gates or position embeddings."""

from .model import Model
from .settings import GLM_VISION, GLM_VISION_ROPE, VIT, WINDOW, Config, convert_to_transformers_4

LFM_3: Config = WINDOW | {
    "num_hidden_layers": 3, "layer_types": ["conv", "sliding_attention", "full_attention"], "pad_token_id": 0,
    "tie_word_embeddings": True,
}  # fmt: skip
STARCODER_2: Config = {"head_dim": 24, "tie_word_embeddings": True}


def convert_to_lfm_3(config: Config) -> None:
    """Name the type of the partial RoPE as the published checkpoints do."""
    config["rope_parameters"]["full_attention"]["rope_type"] = "default"


MODELS = {
    "lfm3": Model("Lfm3ForCausalLM", LFM_3, convert_to_lfm_3),
    "lfm3-vision": Model(
        "Lfm3VlForConditionalGeneration",
        LFM_3 | {"use_sandwich_norm": False},
        vision_config=VIT | {"num_key_value_heads": 2, "head_dim": 8, "patch_size": 2},
    ),
    "muse-glimmer": Model(
        "MuseGlimmerForConditionalGeneration",
        WINDOW | {"output_multiplier": 0.8, "qk_scale_factor": 1.5},
        vision_config=VIT | {"patch_size": 2},
    ),
    "glm4": Model("Glm4ForCausalLM", {"pad_token_id": 0}),
    "glm4-vision": Model(
        "Glm4vForConditionalGeneration",
        GLM_VISION_ROPE | {"head_dim": 32, "hidden_size": 128},
        vision_config=GLM_VISION,
    ),
    "cohere2": Model(
        "Cohere2ForCausalLM",
        WINDOW | {"num_hidden_layers": 4, "head_dim": 24, "logit_scale": 0.8, "tie_word_embeddings": True},
        converter_config={"rotary_pct": 1.0},
    ),
    "seed-oss": Model("SeedOssForCausalLM", {}, convert_to_transformers_4),
    "starcoder2": Model("Starcoder2ForCausalLM", STARCODER_2, convert_to_transformers_4),
    # The converter omits the window.
    "starcoder2-window": Model("Starcoder2ForCausalLM", STARCODER_2 | WINDOW, converter_variants={}),
}
