"""The mmproj files of published image encoders."""

from collections.abc import Iterator
from dataclasses import replace

from .config import ModelConfig
from .metadata import Metadata
from .tensors import TensorSpec, make_matrix, make_norm, make_normal

# Qwen3.6-35B-A3B and Gemma-4-26B-A4B both have the geometry of SigLIP So400m.
LAYER_COUNT = 27
HIDDEN_SIZE = 1152
INTERMEDIATE_SIZE = 4304
HEAD_COUNT = 16
PATCH_SIZE = 16
PATCH_SHAPE = (HIDDEN_SIZE, 3, PATCH_SIZE, PATCH_SIZE)

IMAGE_TOKENS = {
    "qwen35moe": ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>"],
    "gemma4": ["<|image>", "<image|>", "<|image|>", "<pad>"],
}


def build_keys(model: ModelConfig) -> Metadata:
    is_qwen = model.architecture == "qwen35moe"
    keys: Metadata = {
        "projection_dim": model.hidden_size,
        "image_size": 768 if is_qwen else 224,
        "patch_size": PATCH_SIZE,
        "embedding_length": HIDDEN_SIZE,
        "feed_forward_length": INTERMEDIATE_SIZE,
        "block_count": LAYER_COUNT,
        "attention.head_count": HEAD_COUNT,
        "attention.layer_norm_epsilon": 1e-6,
        "image_mean": [0.5 if is_qwen else 0.0] * 3,
        "image_std": [0.5 if is_qwen else 1.0] * 3,
    }
    common: Metadata = {"general.type": "mmproj", "clip.has_vision_encoder": True, "clip.use_gelu": True}
    if is_qwen:
        common["clip.projector_type"] = "qwen3vl_merger"
        keys |= {"spatial_merge_size": 2, "is_deepstack_layers": [False] * LAYER_COUNT}
    else:
        keys["projector_type"] = "gemma4v"
    return common | {f"clip.vision.{key}": value for key, value in keys.items()}


def add_bias(weight: TensorSpec) -> list[TensorSpec]:
    return [weight, make_normal(weight.name.replace(".weight", ".bias"), weight.shape[:1], 0.02)]


def make_patch_kernel(name: str) -> TensorSpec:
    return replace(make_normal(name, PATCH_SHAPE, 0.03), matrix_std=0.03)


def list_qwen_tensors(model: ModelConfig) -> Iterator[TensorSpec]:
    yield from add_bias(make_patch_kernel("v.patch_embd.weight"))
    yield make_patch_kernel("v.patch_embd.weight.1")
    yield make_normal("v.position_embd.weight", (48 * 48, HIDDEN_SIZE), 0.3)
    for layer in range(LAYER_COUNT):
        prefix = f"v.blk.{layer}."
        yield from add_bias(make_norm(prefix + "ln1", HIDDEN_SIZE))
        yield from add_bias(make_matrix(prefix + "attn_qkv", 3 * HIDDEN_SIZE, HIDDEN_SIZE))
        yield from add_bias(make_matrix(prefix + "attn_out", HIDDEN_SIZE, HIDDEN_SIZE, gain=0.3))
        yield from add_bias(make_norm(prefix + "ln2", HIDDEN_SIZE))
        yield from add_bias(make_matrix(prefix + "ffn_up", INTERMEDIATE_SIZE, HIDDEN_SIZE))
        yield from add_bias(make_matrix(prefix + "ffn_down", HIDDEN_SIZE, INTERMEDIATE_SIZE, gain=0.3))
    yield from add_bias(make_norm("v.post_ln", HIDDEN_SIZE))
    yield from add_bias(make_matrix("mm.0", 4 * HIDDEN_SIZE, 4 * HIDDEN_SIZE))
    yield from add_bias(make_matrix("mm.2", model.hidden_size, 4 * HIDDEN_SIZE))


def list_gemma_tensors(model: ModelConfig) -> Iterator[TensorSpec]:
    head_dim = HIDDEN_SIZE // HEAD_COUNT
    yield make_patch_kernel("v.patch_embd.weight")
    yield make_normal("v.position_embd.weight", (2, 10240, HIDDEN_SIZE), 0.3)
    for layer in range(LAYER_COUNT):
        prefix = f"v.blk.{layer}."
        for module in ("ln1", "ln2", "attn_post_norm", "ffn_post_norm"):
            yield make_norm(prefix + module, HIDDEN_SIZE)
        for module in ("attn_q", "attn_k", "attn_v", "attn_out"):
            yield make_matrix(prefix + module, HIDDEN_SIZE, HIDDEN_SIZE)
        yield make_norm(prefix + "attn_q_norm", head_dim)
        yield make_norm(prefix + "attn_k_norm", head_dim, head_dim**-0.5)  # the scores have no other scale
        yield make_matrix(prefix + "ffn_gate", INTERMEDIATE_SIZE, HIDDEN_SIZE)
        yield make_matrix(prefix + "ffn_up", INTERMEDIATE_SIZE, HIDDEN_SIZE)
        yield make_matrix(prefix + "ffn_down", HIDDEN_SIZE, INTERMEDIATE_SIZE)
    yield make_normal("v.std_bias", (HIDDEN_SIZE,), 0.1)
    yield make_normal("v.std_scale", (HIDDEN_SIZE,), 0.001, mean=0.01)
    yield make_matrix("mm.input_projection", model.hidden_size, HIDDEN_SIZE)


def list_tensors(model: ModelConfig) -> list[TensorSpec]:
    """Return the encoder's tensors, whose matrices are F16."""
    specs = list_qwen_tensors(model) if model.architecture == "qwen35moe" else list_gemma_tensors(model)
    return [replace(spec, is_quantized=False) for spec in specs]
