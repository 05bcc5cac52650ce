"""gpt-oss: attention with sinks, a window in every second layer, and biases everywhere."""

from collections.abc import Iterator

from ..config import ModelConfig
from ..metadata import Metadata
from ..tensors import TensorSpec, list_attention, list_embeddings, list_moe, make_norm, make_normal

MODEL = ModelConfig(
    "gpt-oss", "gpt-oss-20b", layer_count=24, hidden_size=2880, intermediate_size=2880, norm_epsilon=1e-5,
    head_count=64, kv_head_count=8, head_dim=64, vocab_size=201088, context_length=131072, rope_base=1.5e5,
    expert_count=32, active_expert_count=4, expert_size=2880, file_type="mxfp4",
)  # fmt: skip
list_global_tensors = list_embeddings


def build_keys(model: ModelConfig) -> Metadata:
    return {
        "attention.key_length": model.head_dim,
        "attention.value_length": model.head_dim,
        "attention.sliding_window": 128,
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": 32.0,
        "rope.scaling.original_context_length": 4096,
    }


def list_layer(model: ModelConfig, layer: int) -> Iterator[TensorSpec]:
    yield make_norm("attn_norm", model.hidden_size)
    yield make_norm("post_attention_norm", model.hidden_size)
    yield make_normal("attn_sinks.weight", (model.head_count,), 1.0)
    for matrix in [*list_attention(model), *list_moe(model)]:
        yield matrix
        yield make_normal(matrix.name.replace(".weight", ".bias"), matrix.shape[:-1], 0.02)
