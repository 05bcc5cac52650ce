"""Vision-language models. Each prompt has two images of noise, which are given as preprocessed pixels."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

import goldens

from .gemma import GEMMA_4, KEYS_AS_VALUES, SHARED_KV, Gemma
from .model import Model, generate_noise
from .settings import DELTA_NET, EXPERTS, SHARED, SIZES, WINDOW, Config, make_rope_config
from .sparse import NGRAMS, QWEN4, Qwen4

IMAGE_TOKEN = 10
IMAGE_BREAK_TOKEN = 12
IMAGE_END_TOKEN = 13
FIRST_TEXT_TOKEN = 14


@dataclass
class VisionModel(Model):
    """A model whose processor resizes each image to one square."""

    outer_config: Config = field(default_factory=lambda: {"image_token_id": IMAGE_TOKEN})
    image_processor: Config = field(default_factory=dict)
    image_grids: tuple[tuple[int, int], ...] = ((3, 5), (6, 4))  # each image's rows and columns of tokens
    token_size: int = 32  # the side in pixels of the square that one token covers
    converter_variants: dict[str, list[str]] = field(default_factory=lambda: {"default": [], "mmproj": ["--mmproj"]})

    converter_golden_directory = "mmproj"

    def build_settings(self) -> Config:
        return super().build_settings() | self.outer_config

    def describe_tensor(self, name: str, saved: NDArray[Any]) -> Config:
        if name.endswith(("_min", "_max")):
            return {"name": name, "shape": saved.shape, "mean": 2 if name.endswith("_max") else -2, "spread": 0.5}
        if name.endswith(("std_bias", "std_scale")):
            return {"name": name, "shape": saved.shape, "mean": 1, "spread": 0.5}
        description = super().describe_tensor(name, saved)
        if saved.ndim >= 4:  # a convolution kernel
            description["spread"] = round(math.sqrt(3 / saved[0].size), 3)
        elif "pos" in name and "embed" in name and saved.ndim > 1:
            description["spread"] = 0.8
        return description

    def list_image_tokens(self, row_count: int, column_count: int) -> list[int]:
        return [IMAGE_TOKEN] * row_count * column_count

    def generate_tokens(self) -> list[int]:
        text = [max(token, FIRST_TEXT_TOKEN) for token in super().generate_tokens()]
        first, second = (self.list_image_tokens(*grid) for grid in self.image_grids)
        return text[:5] + first + text[5:8] + second + text[8:38]

    def build_inputs(self, images: list[torch.Tensor], is_image: torch.Tensor) -> Config:
        """Return the model's arguments for images of shape [channels, height, width]."""
        return {"pixel_values": torch.stack(images), "token_type_ids": is_image}

    def compute_results(self, model: Any, tokens: list[int]) -> Config:
        shapes = [(3, rows * self.token_size, columns * self.token_size) for rows, columns in self.image_grids]
        images = [
            torch.tensor(generate_noise(f"image{i}", math.prod(shape))).float().reshape(shape)
            for i, shape in enumerate(shapes)
        ]
        inputs = self.build_inputs(images, (torch.tensor([tokens]) == IMAGE_TOKEN).long())
        return {
            "files": {"preprocessor_config.json": self.image_processor},
            "images": [{"height": height, "width": width} for _, height, width in shapes],
            "rows": goldens.compute_logit_rows(lambda ids: model(ids, **inputs), tokens, 5),
        }

    def write_converter_files(self, directory: Path, config: Config) -> None:
        super().write_converter_files(directory, {"model_type": "gemma3_text", "vocab_size": SIZES["vocab_size"]})
        (directory / "preprocessor_config.json").write_text(json.dumps(self.image_processor))
        added_tokens = {IMAGE_BREAK_TOKEN: {"content": "[IMG_BREAK]"}}
        (directory / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": added_tokens}))


class Gemma3(VisionModel):
    def save_model(self, directory: Path) -> None:
        """Use the tensor names of the published checkpoints, which the converter needs."""
        super().save_model(directory)
        saved = load_file(directory / "model.safetensors")
        renamed = {name.replace("vision_tower.", "vision_tower.vision_model."): t for name, t in saved.items()}
        save_file(renamed, directory / "model.safetensors")


class Idefics3(VisionModel):
    def build_inputs(self, images: list[torch.Tensor], is_image: torch.Tensor) -> Config:
        return {"pixel_values": torch.stack(images)[None]}


class Pixtral(VisionModel):
    def list_image_tokens(self, row_count: int, column_count: int) -> list[int]:
        return [*(([IMAGE_TOKEN] * column_count + [IMAGE_BREAK_TOKEN]) * row_count)[:-1], IMAGE_END_TOKEN]

    def build_inputs(self, images: list[torch.Tensor], is_image: torch.Tensor) -> Config:
        sizes = torch.tensor([image.shape[1:] for image in images])
        padded = torch.zeros(len(images), 3, *sizes.amax(0).tolist())
        for target, image in zip(padded, images, strict=True):
            target[:, : image.shape[1], : image.shape[2]] = image
        return {"pixel_values": padded, "image_sizes": sizes}


class QwenVL(VisionModel):
    def build_inputs(self, images: list[torch.Tensor], is_image: torch.Tensor) -> Config:
        patches = []
        for image, (rows, columns) in zip(images, self.image_grids, strict=True):
            blocks = image.reshape(3, rows, 2, 16, columns, 2, 16).permute(1, 4, 2, 5, 0, 3, 6)
            patches.append(blocks.reshape(-1, 3, 1, 256).repeat(1, 1, 2, 1).flatten(1))  # two equal frames
        grids = torch.tensor([(1, 2 * rows, 2 * columns) for rows, columns in self.image_grids])
        return {"pixel_values": torch.cat(patches), "image_grid_thw": grids, "mm_token_type_ids": is_image}


class QwenVLMoE(QwenVL):
    def save_model(self, directory: Path) -> None:
        """Store the experts' matrices transposed, as the published checkpoints do."""
        super().save_model(directory)
        saved = load_file(directory / "model.safetensors")
        saved |= {name: t.swapaxes(1, 2).copy() for name, t in saved.items() if ".experts." in name}
        save_file(saved, directory / "model.safetensors")


class Qwen4VL(QwenVL, Qwen4):
    pass


class Gemma4(VisionModel, Gemma):
    patches_per_token_side = 3

    def build_inputs(self, images: list[torch.Tensor], is_image: torch.Tensor) -> Config:
        size = self.token_size // self.patches_per_token_side
        patches = [image.unfold(1, size, size).unfold(2, size, size).permute(1, 2, 3, 4, 0) for image in images]
        positions = [torch.cartesian_prod(*map(torch.arange, grid.shape[:2])).flip(1) for grid in patches]
        pad = torch.nn.utils.rnn.pad_sequence
        return {
            "pixel_values": pad([grid.flatten(2).flatten(0, 1) for grid in patches], batch_first=True),
            "image_position_ids": pad(positions, batch_first=True, padding_value=-1),
            "mm_token_type_ids": is_image,
        }


class Gemma4Unified(Gemma4):
    patches_per_token_side = 1

    def load_model(self, directory: Path) -> Any:
        """Use the masks of generate(). Without them, forward() also makes the full attention layers bidirectional."""
        model = super().load_model(directory)

        def call_with_masks(ids: torch.Tensor, **inputs: Any) -> Any:
            embeddings = model.get_input_embeddings()(ids)
            positions = torch.arange(ids.shape[1])[None]
            token_types = inputs["mm_token_type_ids"]
            masks = model.create_masks_for_generate(model.config, embeddings, None, None, positions, token_types)
            return model(ids, attention_mask=masks, **inputs)

        return call_with_masks


NORMALIZATION: Config = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
# The published encoders have heads of 64 or 72 elements, and MLPs whose size is not always a multiple of 32.
VIT: Config = {"hidden_size": 128, "intermediate_size": 112, "num_hidden_layers": 2, "num_attention_heads": 2}
WIDE_VIT = VIT | {"hidden_size": 144}
QWEN_VIT: Config = {
    "depth": 2, "hidden_size": 144, "intermediate_size": 112, "num_heads": 2, "out_hidden_size": 96,
    "num_position_embeddings": 81, "deepstack_visual_indexes": [],
}  # fmt: skip
QWEN_PROCESSOR = NORMALIZATION | {"size": {"shortest_edge": 4096, "longest_edge": 65536}}
DEEPSTACK_VIT = QWEN_VIT | {"depth": 3, "deepstack_visual_indexes": [0, 2]}
QWEN3_VL = make_rope_config("default", mrope_section=[8, 4, 4], mrope_interleaved=True) | {"num_hidden_layers": 3}
GEMMA_4_VIT = VIT | {"num_key_value_heads": 2, "head_dim": 64, "position_embedding_size": 256, "patch_size": 8}
GEMMA_4_PROCESSOR: Config = {"image_mean": [0.0] * 3, "image_std": [1.0] * 3, "max_soft_tokens": 70}
BIDIRECTIONAL: Config = KEYS_AS_VALUES | {"use_bidirectional_attention": "vision", "hidden_size_per_layer_input": 0}
NO_MTP = {"default": ["--no-mtp"], "mmproj": ["--mmproj"]}

MODELS = {
    "smolvlm-images": Idefics3(
        "Idefics3ForConditionalGeneration", {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "pad_token_id": 0},
        vision_config=VIT | {"image_size": 128, "patch_size": 16},
        outer_config={"image_token_id": IMAGE_TOKEN, "scale_factor": 2, "pad_token_id": 0},
        image_processor=NORMALIZATION | {"size": {"longest_edge": 256}, "max_image_size": {"longest_edge": 128}},
        image_grids=((4, 4), (4, 4)),
    ),
    "gemma3-images": Gemma3(
        "Gemma3ForConditionalGeneration",
        WINDOW | {"num_hidden_layers": 7, "query_pre_attn_scalar": 32, "tie_word_embeddings": True},
        vision_config=WIDE_VIT | {"image_size": 140, "patch_size": 14, "vision_use_head": False},
        outer_config={"image_token_index": IMAGE_TOKEN, "mm_tokens_per_image": 25},
        image_processor=NORMALIZATION | {"size": {"height": 140, "width": 140}, "image_seq_length": 25},
        image_grids=((5, 5), (5, 5)), token_size=28,
    ),
    "mistral3-images": Pixtral(
        "Mistral3ForConditionalGeneration", {"model_type": "mistral", "sliding_window": None, "rms_norm_eps": 1e-5},
        vision_config=VIT | {"image_size": 224, "patch_size": 14, "head_dim": 64, "hidden_act": "silu", "num_hidden_layers": 3},
        outer_config={"image_token_index": IMAGE_TOKEN},
        image_processor=NORMALIZATION | {"size": {"longest_edge": 224}}, token_size=28,
    ),
    "qwen3vl-images": QwenVL(
        "Qwen3VLForConditionalGeneration", QWEN3_VL, vision_config=DEEPSTACK_VIT, image_processor=QWEN_PROCESSOR
    ),
    "qwen3vlmoe-images": QwenVLMoE(
        "Qwen3VLMoeForConditionalGeneration", QWEN3_VL | EXPERTS, vision_config=DEEPSTACK_VIT,
        image_processor=QWEN_PROCESSOR,
    ),
    "qwen35moe-images": QwenVL(
        "Qwen3_5MoeForConditionalGeneration", DELTA_NET | EXPERTS | SHARED, vision_config=QWEN_VIT,
        image_processor=QWEN_PROCESSOR, converter_variants=NO_MTP,
    ),
    "qwen4-images": Qwen4VL(
        "Qwen4MoeForConditionalGeneration", QWEN4 | EXPERTS | SHARED | NGRAMS, vision_config=QWEN_VIT,
        image_processor=QWEN_PROCESSOR, converter_variants=NO_MTP,
    ),
    "gemma4-e2b-images": Gemma4(
        "Gemma4ForConditionalGeneration", GEMMA_4 | SHARED_KV, vision_config=GEMMA_4_VIT | {"use_clipped_linears": True},
        image_processor=GEMMA_4_PROCESSOR, token_size=24,
    ),
    "gemma4-images": Gemma4(
        "Gemma4ForConditionalGeneration", GEMMA_4 | BIDIRECTIONAL,
        vision_config=GEMMA_4_VIT | WIDE_VIT | {"head_dim": 72, "standardize": True},
        image_processor=GEMMA_4_PROCESSOR, token_size=24,
    ),
    "gemma4-unified-images": Gemma4Unified(
        "Gemma4UnifiedForConditionalGeneration", GEMMA_4 | BIDIRECTIONAL,
        vision_config={"patch_size": 4, "mm_embed_dim": 96, "mm_posemb_size": 80, "output_proj_dims": 96},
        outer_config={"image_token_id": IMAGE_TOKEN, "audio_config": {"audio_embed_dim": 32}},
        image_processor=GEMMA_4_PROCESSOR, token_size=12,
    ),
}  # fmt: skip
