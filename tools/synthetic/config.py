"""Hyperparameters of the synthetic models."""

from dataclasses import dataclass, replace
from typing import Any

FULL_ATTENTION_INTERVAL = 4  # qwen35moe: the layers in between are gated delta nets
CONV_KERNEL_SIZE = 4


@dataclass(frozen=True)
class ModelConfig:
    """A size of 0 means that the architecture lacks that component."""

    architecture: str
    name: str
    layer_count: int
    hidden_size: int
    head_count: int
    vocab_size: int
    context_length: int
    rope_base: float
    norm_epsilon: float = 1e-6
    variants: frozenset[str] = frozenset()
    file_type: str = "q4_k_m"  # the default at the published size
    original_context_length: int = 0  # LongRoPE
    intermediate_size: int = 0
    kv_head_count: int = 0
    head_dim: int = 0
    rope_dim: int = 0  # where RoPE covers only part of a head
    # Mixture of experts.
    expert_count: int = 0
    active_expert_count: int = 0
    expert_size: int = 0
    shared_expert_size: int = 0
    shared_expert_count: int = 0
    # Gated delta net.
    delta_key_head_count: int = 0
    delta_value_head_count: int = 0
    delta_head_dim: int = 0
    # Multi-head latent attention.
    q_lora_rank: int = 0
    kv_lora_rank: int = 0
    nope_head_dim: int = 0
    value_head_dim: int = 0

    @property
    def block_count(self) -> int:
        return self.layer_count + int("mtp" in self.variants)

    @property
    def has_output_gates(self) -> bool:
        """Report whether attention and the shared expert have sigmoid gates."""
        return self.delta_head_dim > 0

    @property
    def embedding_scale(self) -> float:
        return 12.0 if self.architecture == "minicpm" else 1.0

    @property
    def logit_divisor(self) -> float:
        return self.hidden_size / 256 if self.architecture == "minicpm" else 1.0

    @property
    def uses_longrope(self) -> bool:
        return self.architecture == "minicpm" and "yarn" not in self.variants


# The keys of --set.
OVERRIDE_FIELDS = {
    "L": "layer_count", "D": "hidden_size", "F": "intermediate_size", "V": "vocab_size", "ctx": "context_length",
    "H": "head_count", "Hkv": "kv_head_count", "hd": "head_dim", "rot": "rope_dim",
    "E": "expert_count", "k": "active_expert_count", "Fe": "expert_size",
    "Fs": "shared_expert_size", "shared": "shared_expert_count",
    "Hk": "delta_key_head_count", "Hv": "delta_value_head_count", "S": "delta_head_dim",
    "rq": "q_lora_rank", "rkv": "kv_lora_rank", "nope": "nope_head_dim", "vd": "value_head_dim",
}  # fmt: skip

PUBLISHED_MODELS = {model.architecture: model for model in [
    ModelConfig(
        "llama", "MiniCPM5-1B", layer_count=24, hidden_size=1536, intermediate_size=4608,
        head_count=16, kv_head_count=2, head_dim=128, vocab_size=130560, context_length=131072, rope_base=5e6,
    ),
    ModelConfig(
        "qwen2", "Qwen2.5-7B", layer_count=28, hidden_size=3584, intermediate_size=18944,
        head_count=28, kv_head_count=4, head_dim=128, vocab_size=152064, context_length=32768, rope_base=1e6,
    ),
    ModelConfig(
        "qwen3moe", "Qwen3-Coder-30B-A3B", layer_count=48, hidden_size=2048, intermediate_size=5472,
        head_count=32, kv_head_count=4, head_dim=128, vocab_size=151936, context_length=262144, rope_base=1e7,
        expert_count=128, active_expert_count=8, expert_size=768,
    ),
    ModelConfig(
        "qwen35moe", "Qwen3.6-35B-A3B", layer_count=40, hidden_size=2048, rope_dim=64,
        head_count=16, kv_head_count=2, head_dim=256, vocab_size=248320, context_length=262144, rope_base=1e7,
        expert_count=256, active_expert_count=8, expert_size=512, shared_expert_size=512,
        delta_key_head_count=16, delta_value_head_count=32, delta_head_dim=128,
    ),
    ModelConfig(
        "deepseek2", "GLM-4.7-Flash", layer_count=47, hidden_size=2048, intermediate_size=10240, rope_dim=64,
        head_count=20, vocab_size=154880, context_length=202752, rope_base=1e6, norm_epsilon=1e-5,
        expert_count=64, active_expert_count=4, expert_size=1536, shared_expert_count=1,
        q_lora_rank=768, kv_lora_rank=512, nope_head_dim=192, value_head_dim=256,
    ),
    ModelConfig(
        "minicpm", "MiniCPM4-8B", layer_count=32, hidden_size=4096, intermediate_size=16384,
        head_count=32, kv_head_count=2, head_dim=128, vocab_size=73448, context_length=32768, rope_base=1e4,
        original_context_length=32768,
    ),
]}  # fmt: skip

DEEPSEEK_V2_LITE = replace(
    PUBLISHED_MODELS["deepseek2"], name="DeepSeek-V2-Lite", layer_count=27, intermediate_size=10944,
    head_count=16, vocab_size=102400, context_length=163840, rope_base=1e4, norm_epsilon=1e-6,
    active_expert_count=6, expert_size=1408, shared_expert_count=2, nope_head_dim=128, value_head_dim=128,
)  # fmt: skip

TINY_COMMON = {"layer_count": 2, "hidden_size": 256, "vocab_size": 512, "context_length": 32768}
TINY_ATTENTION = {"intermediate_size": 512, "head_count": 8, "kv_head_count": 2, "head_dim": 64}
TINY_EXPERTS = {"expert_count": 8, "active_expert_count": 2, "expert_size": 256}
TINY_SIZES = {
    "llama": TINY_ATTENTION,
    "qwen2": dict(TINY_ATTENTION, head_count=4),
    "qwen3moe": TINY_ATTENTION | TINY_EXPERTS,
    "qwen35moe": dict(
        TINY_EXPERTS, layer_count=4, head_count=4, kv_head_count=2, head_dim=128,
        delta_key_head_count=2, delta_value_head_count=4, delta_head_dim=64,
    ),
    "deepseek2": dict(
        TINY_EXPERTS, layer_count=3, intermediate_size=512, head_count=4, rope_dim=32,
        q_lora_rank=256, kv_lora_rank=256, nope_head_dim=96, value_head_dim=64,
    ),
    "minicpm": dict(TINY_ATTENTION, hidden_size=512, intermediate_size=768, original_context_length=512),
}  # fmt: skip

COMMON_VARIANTS = {"tied", "yarn"}
ARCHITECTURE_VARIANTS = {
    "llama": {"rope_freqs"},
    "qwen35moe": {"mtp", "fused"},
    "deepseek2": {"fused", "legacy", "lite", "groups"},
}


def build_config(
    published: ModelConfig, is_tiny: bool, variants: frozenset[str], overrides: dict[str, int]
) -> ModelConfig:
    """Return the hyperparameters for a command line, or raise ValueError."""
    architecture = published.architecture
    supported = ARCHITECTURE_VARIANTS.get(architecture, set())
    if architecture in TINY_SIZES:
        supported = supported | COMMON_VARIANTS
    elif is_tiny:
        raise ValueError(f"{architecture} needs --size real; `host plugin check --save` writes a tiny model")
    if not variants <= supported:
        raise ValueError(f"--variant has {sorted(variants - supported)}; {architecture} supports {sorted(supported)}")
    is_lite = "lite" in variants
    base = DEEPSEEK_V2_LITE if is_lite else published
    for field in overrides:
        if getattr(base, field) == 0:
            raise ValueError(f"--set names {field}, which {architecture} does not have")

    changes: dict[str, Any] = {"variants": variants | {"yarn"} if is_lite else variants | base.variants}
    if is_tiny:
        changes.update(TINY_COMMON | TINY_SIZES[architecture], name=f"tiny {architecture}")
    if is_tiny and is_lite:
        changes.update(layer_count=base.layer_count, expert_count=8 if "groups" in variants else 4, expert_size=32)
    changes.update(overrides)
    model = replace(base, **changes)

    min_layers = FULL_ATTENTION_INTERVAL if architecture == "qwen35moe" else 1
    if model.layer_count < min_layers:
        raise ValueError(f"--layers is {model.layer_count}, must be at least {min_layers} for {architecture}")
    if architecture == "deepseek2" and (model.layer_count in (26, 27)) != is_lite:
        raise ValueError(f"--layers is {model.layer_count}, must be 26 or 27 if and only if the variant is lite")
    return model
