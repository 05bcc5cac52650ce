"""Decoders with sparse attention. Each indexer has enough heads that two scores are not both exactly 0."""

import copy
import importlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

import goldens

from .model import Model
from .settings import DEEPSEEK_YARN, DELTA_NET, EXPERTS, GROUPS, MLA, QWEN_VISION, ROPE_SCALING, SHARED, Config

QWEN4 = DELTA_NET | {
    "hc_lowrank": 32, "indexer_n_heads": 24, "indexer_kv_heads": 1, "indexer_head_dim": 32, "indexer_budget": 24,
    "indexer_compress_ratio": 4, "output_gate_type": "sigmoid",
}  # fmt: skip
SEPARATOR = 7
NGRAMS = {
    "ple_layer_ids": [3], "ple_embed_dim": 128, "heads_per_ngram": 2, "ngram_vocab_size_base": 90, "split_ngram_parts": 4,
    "eos_token_id": SEPARATOR,
}  # fmt: skip


class Qwen4(Model):
    def generate_tokens(self) -> list[int]:
        tokens = super().generate_tokens()
        for position in (15, 31, 32, 70, 146):
            tokens[position] = SEPARATOR
        return tokens

    def describe_tensor(self, name: str, saved: NDArray[Any]) -> Config:
        description = super().describe_tensor(name, saved)
        if "input_mix_weight_down" in name or "block_inject" in name or "lm_head" in name:
            description["spread"] *= 4  # the model divides by the stream count, or averages over the streams
        return description


class Qwen4WithMTP(Qwen4):
    def save_model(self, directory: Path) -> None:
        """Add the MTP head that published checkpoints hold and transformers ignores."""
        super().save_model(directory)
        saved = load_file(directory / "model.safetensors")
        size = saved["lm_head.weight"].shape[1]
        for source, target in (("layers.1.", "layers.0."), ("hyper_connection_mixer.", "hyper_connection_mixer.")):
            prefix = "model.language_model." + source
            saved |= {name.replace(prefix, "mtp." + target): t for name, t in saved.items() if name.startswith(prefix)}
        shapes = {
            "fc_embedding": (size, size), "fc_hidden": (size, size),
            "pre_fc_norm_embedding": (size,), "pre_fc_norm_hidden": (4 * size,),
        }  # fmt: skip
        saved |= {f"mtp.{name}.weight": np.zeros(shape, np.float32) for name, shape in shapes.items()}
        save_file(saved, directory / "model.safetensors")

    def record(self, directory: Path) -> Config:
        golden = super().record(directory)
        tensors = load_file(directory / "model.safetensors")
        head = {name.removeprefix("mtp."): torch.tensor(t) for name, t in tensors.items() if name.startswith("mtp.")}
        return golden | {"draft": self.compute_draft_rows(self.load_model(directory), head, golden["tokens"])}

    def compute_draft_rows(self, model: Any, head: dict[str, Any], tokens: list[int]) -> list[Config]:
        """Run the MTP head as llama.cpp wires it, on transformers' decoder layer and stream mixer."""

        def project(x: Any, name: str) -> Any:
            normalized = torch.rms_norm(x, x.shape[-1:], 1 + head[f"pre_fc_norm_{name}.weight"], 1e-6)
            weight = head[f"fc_{name}.weight"]
            return normalized.unflatten(-1, (-1, len(weight))) @ weight.T

        trunk = model.model.language_model
        final_streams = []
        trunk.layers[-1].register_forward_hook(lambda _module, _inputs, output: final_streams.append(output))
        model(torch.tensor([tokens]))
        previous = torch.nn.functional.pad(final_streams[0], (0, 0, 1, -1))
        streams = project(trunk.embed_tokens(torch.tensor([tokens])), "embedding") + project(previous, "hidden")

        config = copy.deepcopy(trunk.config)
        config.update({"num_hidden_layers": 1, "layer_types": ["indexed_attention"], "ple_layer_ids": []})
        draft = type(trunk)(config)
        gate, up, down = (
            torch.stack([head[f"layers.0.mlp.experts.{i}.{part}_proj.weight"] for i in range(config.num_experts)])
            for part in ("gate", "up", "down")
        )
        head["layers.0.mlp.experts.gate_up_proj"] = torch.cat([gate, up], dim=1)
        head["layers.0.mlp.experts.down_proj"] = down
        assert draft.load_state_dict(head, strict=False).missing_keys == ["embed_tokens.weight"]
        draft.layers[0].register_forward_pre_hook(lambda _module, _inputs: (streams.flatten(-2),))
        model.model.language_model = draft
        return goldens.compute_logit_rows(model, tokens, 8)


INDEXER = {"index_n_heads": 24, "index_head_dim": 48, "index_topk": 24}
SHARED_INDEXERS = {"num_hidden_layers": 3, "indexer_types": ["full", "full", "shared"]}
DEEPSEEK_V4 = INDEXER | {
    "num_hidden_layers": 3, "num_key_value_heads": 1, "head_dim": 64, "q_lora_rank": 64, "o_groups": 2, "o_lora_rank": 32,
    "n_routed_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "index_topk": 6, "sliding_window": 20,
    "swiglu_limit": 1.0, "qk_rope_head_dim": 16, "num_hash_layers": 1, "compress_ratios": [0, 4, 128],
    "rope_scaling": {"type": "yarn", **ROPE_SCALING},
}  # fmt: skip
GLM5_NEXT = MLA | INDEXER | {
    "num_hidden_layers": 3, "layer_types": ["linear_attention", "indexed_attention", "indexed_attention"],
    "indexer_types": ["full", "full", "shared"], "mlp_layer_types": ["dense", "sparse", "sparse"], "qk_rope_head_dim": 0,
    "index_kpool": 4, "swiglu_limit": 1.0, "pad_token_id": None, "mla_use_nope": True,
    "linear_attn_config": {"num_heads": 4, "head_dim": 32, "short_conv_kernel_size": 4, "gate_lower_bound": -3.0},
}  # fmt: skip
GLM_VISION = {
    "depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 96, "patch_size": 2,
    "projection_intermediate_size": 16,
}  # fmt: skip


class HyperConnected(Model):
    """A model with manifold-constrained hyper-connections."""

    def build_settings(self) -> Config:
        settings = super().build_settings()
        if "o_groups" in settings:
            del settings["intermediate_size"]  # an alias of moe_intermediate_size in DeepSeek-V4
        return settings

    def describe_tensor(self, name: str, saved: NDArray[Any]) -> Config:
        if name.endswith("tid2eid"):
            tokens = np.arange(len(saved))
            return super().describe_tensor(name, np.stack([tokens % 3, 3 + tokens % 7 % 3], axis=1))
        if name.endswith(("scale", "base", "sink", "sinks", "ape", "position_bias")):
            return {"name": name, "shape": saved.shape, "mean": int(name.endswith("scale")), "spread": 0.8}
        return super().describe_tensor(name, saved)


class PublishedDeepseekV4(HyperConnected):
    def save_model(self, directory: Path) -> None:
        """Restore the published names of the tensors that transformers saves under others."""
        super().save_model(directory)
        tensors = load_file(directory / "model.safetensors")
        renames = {"model.": "", "embed_tokens": "embed", "hc_head.hc_": "hc_head_", "attn.norm": "attn.kv_norm"}
        for saved, published in renames.items():
            tensors = {name.replace(saved, published): tensor for name, tensor in tensors.items()}
        save_file(tensors, directory / "model.safetensors")

    def write_converter_files(self, directory: Path, config: Config) -> None:
        """Make the converter write F32 experts, since it accepts only the published FP4 ones."""

        def write_experts(converter: Any, layer: int, projection: str, tensor_key: Any) -> list[str]:
            names = [f"layers.{layer}.ffn.experts.{i}.{projection}.weight" for i in range(config["n_routed_experts"])]
            saved = load_file(directory / "model.safetensors")
            experts = np.stack([saved[name] for name in names])
            converter.gguf_writer.add_tensor(converter.format_tensor_name(tensor_key, layer), experts)
            return names

        importlib.import_module("conversion.deepseek").DeepseekV4Model._write_mxfp4_expert_tensor = write_experts


def convert_to_published_deepseek_v4(config: Config) -> None:
    """Restore the keys that transformers replaces when it reads the published config."""
    for key in ("rope_parameters", "layer_types", "mlp_layer_types", "compress_rates", "partial_rotary_factor"):
        del config[key]
    config |= {key: DEEPSEEK_V4[key] for key in ("rope_scaling", "compress_ratios", "num_hash_layers")}


MODELS = {
    "deepseek-v32": Model(
        "DeepseekV32ForCausalLM", MLA | DEEPSEEK_YARN | GROUPS | INDEXER, converter_variants={"default": []}
    ),
    "glm-dsa": Model("GlmMoeDsaForCausalLM", MLA | INDEXER | SHARED_INDEXERS, converter_variants={"default": []}),
    "deepseek-v4": PublishedDeepseekV4(
        "DeepseekV4ForCausalLM", DEEPSEEK_V4, convert_to_published_deepseek_v4, converter_variants={"default": []}
    ),
    "deepseek-v4-saved": HyperConnected("DeepseekV4ForCausalLM", DEEPSEEK_V4, converter_variants={}),
    "glm5-next": HyperConnected("Glm5NextForConditionalGeneration", GLM5_NEXT, vision_config=GLM_VISION),
    "qwen4-moe": Qwen4WithMTP(
        "Qwen4MoeForConditionalGeneration",
        QWEN4 | EXPERTS | SHARED | NGRAMS,
        vision_config=QWEN_VISION,
        converter_config={"mtp_num_hidden_layers": 1},
        converter_variants={"default": []},
    ),
    "qwen4-exp": Qwen4(
        "Qwen4ExpForCausalLM",
        QWEN4
        | EXPERTS
        | SHARED
        | NGRAMS
        | {"output_gate_type": None, "ple_layer_ids": [1], "eos_token_id": [SEPARATOR, 9]},
        stacked_experts=True,
        converter_variants={},
    ),
    "qwen4": Qwen4("Qwen4ForCausalLM", QWEN4, converter_variants={"default": ["--no-mtp"]}),
}
