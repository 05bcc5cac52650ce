"""Qwen4: the layers of Qwen3.5 with hyper-connections, an indexer for sparse attention, and n-gram embeddings.

The sizes that Qwen3.5-35B-A3B lacks are the defaults of transformers' Qwen4MoeTextConfig, except the indexer's head
dimension and the n-gram table's row count, which does not change the work for a token.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..config import CONV_KERNEL_SIZE, FULL_ATTENTION_INTERVAL, PUBLISHED_MODELS, ModelConfig
from ..metadata import Metadata, build_qwen35moe_keys
from ..tensors import TensorSpec, list_attention, list_delta_net, list_moe, make_matrix, make_norm, make_normal

MODEL = replace(PUBLISHED_MODELS["qwen35moe"], architecture="qwen4exp", name="Qwen4-35B-A3B")
STREAM_COUNT = 4
MIXER_RANK = 320
INDEXER_HEAD_COUNT = 4
INDEXER_HEAD_DIM = 128  # with any other, llama.cpp runs the indexer on the CPU
NGRAM_LAYER = 1
NGRAM_HEAD_COUNT = 16
NGRAM_HEAD_ROWS = 1250003


def is_attention(layer: int) -> bool:
    return (layer + 1) % FULL_ATTENTION_INTERVAL == 0


def build_keys(model: ModelConfig) -> Metadata:
    return build_qwen35moe_keys(model) | {
        "attention.key_length": model.head_dim,
        "attention.value_length": model.head_dim,
        "attention.indexer.head_count": INDEXER_HEAD_COUNT,
        "attention.indexer.key_length": INDEXER_HEAD_DIM,
        "attention.indexer.top_k": 2048,
        "attention.compress_ratios": [4 if is_attention(layer) else 0 for layer in range(model.layer_count)],
        "hyper_connection.count": STREAM_COUNT,
        "hyper_connection.low_rank": MIXER_RANK,
        "embedding_length_per_layer_input": model.hidden_size // NGRAM_HEAD_COUNT,
        "ple.layers": [NGRAM_LAYER],
        "ple.ngram_size": 3,
        "ple.heads_per_ngram": NGRAM_HEAD_COUNT // 2,
        "ple.conv_kernel": CONV_KERNEL_SIZE,
        "ple.eos_token_id": model.vocab_size - 1,
        "ple.layer_multipliers": np.array([23703573157769, 20109073645365, 8052911324071], np.uint64),
        "ple.head_offsets": np.arange(NGRAM_HEAD_COUNT, dtype=np.uint64) * NGRAM_HEAD_ROWS,
        "ple.head_vocab_sizes": np.full(NGRAM_HEAD_COUNT, NGRAM_HEAD_ROWS, np.uint64),
    }


def list_global_tensors(model: ModelConfig) -> Iterator[TensorSpec]:
    ngram_head_dim = model.hidden_size // NGRAM_HEAD_COUNT
    yield make_matrix("token_embd", model.vocab_size, model.hidden_size, gain=model.hidden_size**0.5)
    yield make_matrix("per_layer_token_embd", NGRAM_HEAD_COUNT * NGRAM_HEAD_ROWS, ngram_head_dim)
    yield from list_stream_mixer(model, "output_hc")
    yield make_matrix("output", model.vocab_size, model.hidden_size, gain=4)


def list_stream_mixer(model: ModelConfig, prefix: str) -> Iterator[TensorSpec]:
    streams_size = STREAM_COUNT * model.hidden_size
    yield make_norm(f"{prefix}_norm", streams_size)
    yield make_matrix(f"{prefix}_down", MIXER_RANK, streams_size)
    yield make_matrix(f"{prefix}_up", streams_size, MIXER_RANK)


def list_layer(model: ModelConfig, layer: int) -> Iterator[TensorSpec]:
    for prefix in ("hc_attn", "hc_ffn"):
        yield from list_stream_mixer(model, prefix)
        yield make_matrix(f"{prefix}_inject", STREAM_COUNT, STREAM_COUNT * model.hidden_size)
    if is_attention(layer):
        yield from list_attention(model)
        yield from list_indexer(model)
    else:
        yield from list_delta_net(model)
    if layer == NGRAM_LAYER:
        yield from list_ngram_gate(model)
    yield from list_moe(model)


def list_indexer(model: ModelConfig) -> Iterator[TensorSpec]:
    for module, head_count in (("indexer.q", INDEXER_HEAD_COUNT), ("indexer.k", 1)):
        projection = make_matrix(f"{module}_proj", head_count * INDEXER_HEAD_DIM, model.hidden_size)
        yield replace(projection, is_quantized=False)  # llama-quantize keeps these in 16 bits
        yield make_norm(f"{module}_norm", INDEXER_HEAD_DIM)


def list_ngram_gate(model: ModelConfig) -> Iterator[TensorSpec]:
    streams_size = STREAM_COUNT * model.hidden_size
    yield make_matrix("ple_key", streams_size, model.hidden_size)
    yield make_matrix("ple_value", model.hidden_size, model.hidden_size)
    for module in ("ple_norm_key", "ple_norm_query", "ple_norm_conv"):
        yield make_norm(module, streams_size)
    yield make_normal("ple_conv1d.weight", (streams_size, CONV_KERNEL_SIZE), 0.2)
