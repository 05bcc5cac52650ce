"""How a small random model is saved, run by transformers and given to llama.cpp's converter."""

import json
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

import goldens

from .settings import SIZES, TOKEN_COUNT, Config

Tensors = dict[str, NDArray[Any]]


def generate_noise(name: str, count: int) -> NDArray[np.float64]:
    """Return numbers in [-1, 1) from SplitMix64, seeded with the name."""
    z = np.uint64(zlib.crc32(name.encode())) + np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (z >> np.uint64(40)).astype(np.float64) / 2**23 - 1


def make_mtp_tensors(saved: Tensors) -> Tensors:
    """Return the tensors of the MTP head that Qwen checkpoints hold and transformers ignores."""
    attention = next(name for name in saved if name.endswith("self_attn.q_proj.weight")).split("self_attn")[0]
    hidden_size = saved["lm_head.weight"].shape[1]
    block = {name.replace(attention, "mtp.layers.0."): t for name, t in saved.items() if name.startswith(attention)}
    norms = {
        f"mtp.{name}.weight": np.zeros(hidden_size, np.float32)
        for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")
    }
    return block | norms | {"mtp.fc.weight": np.zeros((hidden_size, 2 * hidden_size), np.float32)}


def generate_tensor(description: Config) -> NDArray[Any]:
    """Return the values of a tensor of a golden file: its listed integers, or noise in its range."""
    shape = description["shape"]
    if "integers" in description:
        return np.array(description["integers"], np.int64).reshape(shape)
    noise = generate_noise(description["name"], math.prod(shape))
    return (description["mean"] + description["spread"] * noise).reshape(shape).astype(np.float32)


@dataclass
class Model:
    """One test case. A family that needs a different step overrides that method."""

    class_name: str
    settings: Config
    convert_config: Callable[[Config], None] | None = None
    stacked_experts: bool = False
    vision_config: Config | None = None
    has_mtp: bool = False
    pooling: str | None = None  # a sentence-transformers pooling mode; the golden file then holds an embedding
    token_count: int = TOKEN_COUNT
    # Settings that published checkpoints have, that the converter reads and that transformers does not save.
    converter_config: Config = field(default_factory=dict)
    # The converter's options for each recorded layout. Empty if it cannot represent the model.
    converter_variants: dict[str, list[str]] = field(default_factory=lambda: {"default": [], "fused": ["--fuse-qkv"]})

    converter_golden_directory = "converter"

    def record(self, directory: Path) -> Config:
        """Return the golden file's contents."""
        self.save_model(directory)
        weights = directory / "model.safetensors"
        saved = load_file(weights)
        if self.has_mtp:
            saved |= make_mtp_tensors(saved)
        tensors = [self.describe_tensor(name, saved[name]) for name in sorted(saved)]
        save_file({tensor["name"]: generate_tensor(tensor) for tensor in tensors}, weights, {"format": "pt"})

        model = self.load_model(directory)
        config = json.loads((directory / "config.json").read_text())
        if self.convert_config:
            self.convert_config(config)
        tokens = self.generate_tokens()
        return {"config": config, "tensors": tensors, "tokens": tokens} | self.compute_results(model, tokens)

    def build_settings(self) -> Config:
        settings: Config = json.loads(json.dumps(SIZES | self.settings))  # a copy, since configs edit their arguments
        if not self.vision_config:
            return settings
        is_tied = settings["tie_word_embeddings"]
        return {"text_config": settings, "vision_config": dict(self.vision_config), "tie_word_embeddings": is_tied}

    def save_model(self, directory: Path) -> None:
        model_class = getattr(transformers, self.class_name)
        model = model_class(model_class.config_class(**self.build_settings()))
        model.save_pretrained(directory, save_original_format=not self.stacked_experts)

    def load_model(self, directory: Path) -> Any:
        model_class = getattr(transformers, self.class_name)
        model, report = model_class.from_pretrained(directory, attn_implementation="eager", output_loading_info=True)
        assert not report["missing_keys"], report
        return model

    def describe_tensor(self, name: str, saved: NDArray[Any]) -> Config:
        """Choose a range that keeps the residual stream near 1 and gives the logits a standard deviation near 2."""
        if saved.dtype.kind == "i":
            return {"name": name, "shape": saved.shape, "integers": saved.ravel().tolist()}
        is_embedding = "embed_tokens" in name or "wte" in name
        mean, std = 0, 1 / math.sqrt(saved.shape[-1])
        if name.endswith(("A_log", "dt_bias")):
            mean, std = -1, 0.5
        elif saved.ndim == 1:
            mean, std = round(float(saved.mean())), 0.15  # a norm starts at 1, or at 0 if it adds 1
        elif "lm_head" in name or (is_embedding and self.settings.get("tie_word_embeddings")):
            std *= 2
        elif is_embedding:
            std = 1
        return {"name": name, "shape": saved.shape, "mean": mean, "spread": round(std * math.sqrt(3), 3)}

    def generate_tokens(self) -> list[int]:
        tokens: list[int] = (
            ((generate_noise("tokens", self.token_count) + 1) / 2 * SIZES["vocab_size"]).astype(int).tolist()
        )
        return tokens

    def compute_results(self, model: Any, tokens: list[int]) -> Config:
        if self.pooling:
            return {"pooling": self.pooling, "rows": goldens.compute_embedding_rows(model, tokens, self.pooling)}
        return {"rows": goldens.compute_logit_rows(model, tokens, 8)}

    def write_converter_files(self, directory: Path, config: Config) -> None:
        """Write the files that the converter reads besides the config and the weights."""
        if config["model_type"] == "gemma3_text":  # the converter trims the embedding table to the tokenizer's size
            tokenizer = {"model": {"vocab": {str(i): i for i in range(config["vocab_size"])}}, "added_tokens": []}
            (directory / "tokenizer.json").write_text(json.dumps(tokenizer))
        if self.pooling:
            modules = [{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]
            (directory / "modules.json").write_text(json.dumps(modules))
            (directory / "1_Pooling").mkdir(exist_ok=True)
            (directory / "1_Pooling" / "config.json").write_text(json.dumps({f"pooling_mode_{self.pooling}": True}))

    def write_vocabulary(self, converter: Any) -> None:
        """Replace the converter's vocabulary step, because the models have no tokenizer."""
        converter.gguf_writer.add_tokenizer_model("none")
        converter.gguf_writer.add_vocab_size(converter.hparams["vocab_size"])
