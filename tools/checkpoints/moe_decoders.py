"""Mixture-of-experts decoders with grouped-query attention."""

import json
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors.torch import load_file

from .model import Model
from .settings import (
    EXPERTS,
    GLM_VISION,
    GLM_VISION_ROPE,
    GROUPS,
    LOCAL_EXPERTS,
    ROPE_SCALING,
    SHARED,
    SIZES,
    VIT,
    WINDOW,
    Config,
    convert_to_transformers_4,
    make_rope_config,
)


class GptOss(Model):
    def describe_tensor(self, name: str, saved: NDArray[Any]) -> Config:
        description = super().describe_tensor(name, saved)
        if name.endswith("gate_up_proj"):  # so that some activations exceed swiglu_limit
            description["spread"] = 0.8
        elif name.endswith("down_proj"):
            description["spread"] = 0.02
        return description


class Zaya(Model):
    def describe_tensor(self, name: str, saved: NDArray[Any]) -> Config:
        description = super().describe_tensor(name, saved)
        if name.endswith("qk_norm.temp"):
            description["mean"] = 1
        elif name.endswith("conv_qk_grouped.weight"):
            description["spread"] = 0.2
        elif name.endswith("router_mlp.out_proj.weight"):  # so that the tokens select every class, the skip included
            description["spread"] = 1.0
        return description

    def load_model(self, directory: Path) -> Any:
        """Restore the bias of the class that skips the experts, which from_pretrained resets to -1."""
        model = super().load_model(directory)
        saved = load_file(directory / "model.safetensors")
        model.load_state_dict({name: t for name, t in saved.items() if name.endswith("balancing_biases")}, strict=False)
        return model

    def write_converter_files(self, directory: Path, config: Config) -> None:
        """The converter trims the embedding table to the tokenizer's size."""
        vocabulary = {str(i): i for i in range(config["vocab_size"])}
        tokenizer = {
            "model": {"type": "BPE", "byte_fallback": True, "vocab": vocabulary, "merges": []},
            "decoder": {"type": "Sequence", "decoders": []},
            "added_tokens": [],
        }
        (directory / "tokenizer.json").write_text(json.dumps(tokenizer))
        (directory / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))


class Inkling(Model):
    def describe_tensor(self, name: str, saved: NDArray[Any]) -> Config:
        description = super().describe_tensor(name, saved)
        if name.endswith("l2_clip.scale"):
            description |= {"mean": 1, "spread": 0.3}
        elif "queries" in name or name.endswith(("output_query", "static_w")):
            description |= {"mean": 0, "spread": 1.0}
        elif name.endswith("unembed.weight"):
            description["spread"] *= 2
        return description

    def write_vocabulary(self, converter: Any) -> None:
        """Without a token list, the host reads the number of tokens from vocab_size."""
        converter.gguf_writer.add_tokenizer_model("none")
        converter.gguf_writer.add_vocab_size(converter.hparams["unpadded_vocab_size"])


def convert_to_minimax(config: Config) -> None:
    """Write the RoPE and routing keys as the published checkpoints do."""
    config["rope_theta"] = config.pop("rope_parameters")["rope_theta"]
    config.pop("partial_rotary_factor", None)
    config |= {"rotary_dim": 16, "scoring_func": "sigmoid"}


def convert_to_inkling(config: Config) -> None:
    """Write the loop and the layer types as the published checkpoint does."""
    text_config = config["text_config"]
    text_config["loop_config"] = {
        "core_start": text_config.pop("loop_layer_index_start"),
        "core_end": text_config.pop("loop_layer_index_end"),
        "num_passes": text_config.pop("loop_num_passes"),
        "gate_rank": text_config.pop("loop_gate_rank"),
        "is_varloop": False,
    }
    layer_types = text_config.pop("layer_types")
    text_config["local_layer_ids"] = [i for i, layer_type in enumerate(layer_types) if layer_type == "hybrid_sliding"]


GLM_MOE: Config = {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "pad_token_id": 0}
LAGUNA: Config = EXPERTS | SHARED | WINDOW | {"moe_routed_scaling_factor": 2.5}
LLAMA_4: Config = LOCAL_EXPERTS | {"intermediate_size_mlp": 64, "pad_token_id": 0}
ZAYA: Config = EXPERTS | {"num_experts_per_tok": 1, "router_hidden_size": 32, "tie_word_embeddings": True}
INKLING: Config = {
    "vocab_size": SIZES["vocab_size"] + 32, "unpadded_vocab_size": SIZES["vocab_size"], "hidden_size": 64,
    "swa_num_attention_heads": 3, "swa_num_key_value_heads": 1, "swa_head_dim": 16, "sliding_window_size": 20,
    "d_rel": 8, "rel_extent": 24, "log_scaling_n_floor": 32, "qk_l2_clip_threshold": 4.5, "rel_l2_clip_threshold": 2.5,
    "n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "intermediate_size": 32,
    "route_scale": 2.0, "mlp_up_softcap": 3.0, "loop_gate_rank": 8,
}  # fmt: skip

MODELS = {
    "glm4moe": Model(
        "Glm4MoeForCausalLM",
        GLM_MOE | GROUPS | {"use_qk_norm": True, "attention_bias": True, "routed_scaling_factor": 2.5},
        converter_config={"num_nextn_predict_layers": 1},
    ),
    "glm4moe-vision": Model("Glm4vMoeForConditionalGeneration", GLM_MOE | GLM_VISION_ROPE, vision_config=GLM_VISION),
    "minimax-m2": Model("MiniMaxM2ForCausalLM", LOCAL_EXPERTS | {"rotary_dim": 16}, convert_to_minimax),
    "flint": Model(
        "FlintForCausalLM",
        EXPERTS | SHARED | WINDOW | {"layer_types": ["full_attention", "sliding_attention"], "mlp_only_layers": [0]},
        converter_config={"no_rope_layer_indices": [0], "router_score_function": "sigmoid"},
    ),
    "laguna": Model(
        "LagunaForCausalLM",
        LAGUNA
        | {"layer_types": ["full_attention", "sliding_attention"], "num_attention_heads_per_layer": [4, 6]}
        | {
            "rope_parameters": {
                "full_attention": {"rope_type": "yarn", "rope_theta": 5e5, "partial_rotary_factor": 0.5}
                | {"attention_factor": 1.0, **ROPE_SCALING},
                "sliding_attention": {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 1.0},
            }
        },
    ),
    "laguna-element-gate": Model("LagunaForCausalLM", LAGUNA | {"gating": "per-element", "sliding_window": 0}),
    "llama4": Model(
        "Llama4ForCausalLM",
        LLAMA_4
        | {"no_rope_layer_interval": 2, "attention_chunk_size": 40, "floor_scale": 16, "use_qk_norm": False}
        | {"interleave_moe_layer_step": 2},
        converter_variants={},  # the converter omits the chunk length, the temperature's period and use_qk_norm
    ),
    "llama4-vision": Model(
        "Llama4ForConditionalGeneration",
        LLAMA_4
        | {"num_hidden_layers": 4, "num_experts_per_tok": 1}
        | make_rope_config("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **ROPE_SCALING),
        vision_config=VIT
        | {"patch_size": 8, "vision_output_dim": 16, "projector_input_dim": 16, "projector_output_dim": 16},
    ),
    "zaya1": Zaya("ZayaForCausalLM", ZAYA | {"num_hidden_layers": 3, "num_experts": 2}, stacked_experts=True),
    "zaya1-window": Zaya(
        "ZayaForCausalLM",
        ZAYA | WINDOW | {"layer_types": ["hybrid_sliding", "hybrid"], "cca_time0": 3},
        converter_variants={},  # the converter omits the window
    ),
    "inkling2-loop": Inkling(
        "Inkling2LoopForConditionalGeneration",
        INKLING
        | {"num_hidden_layers": 7, "layer_types": ["hybrid_sliding", "hybrid"] * 3 + ["hybrid_sliding"]}
        | {"n_layers_per_attn_res_block": 2, "loop_layer_index_start": 2, "loop_layer_index_end": 6},
        convert_to_inkling,
        vision_config=VIT | {"model_type": "inkling2_vision", "text_hidden_size": 64, "patch_size": 4},
        converter_variants={"default": []},
    ),
    "inkling2-loop-text": Inkling(
        "Inkling2LoopForCausalLM",
        INKLING
        | {"layer_types": ["hybrid", "hybrid_sliding"], "loop_num_passes": 2}
        | {"n_layers_per_attn_res_block": 1, "loop_layer_index_start": 1, "loop_layer_index_end": 2},
        converter_variants={},  # the converter needs loop_config
    ),
    "gpt-oss": GptOss(
        "GptOssForCausalLM",
        WINDOW | LOCAL_EXPERTS | make_rope_config("yarn", truncate=False, **ROPE_SCALING),
        convert_to_transformers_4,
    ),
}
