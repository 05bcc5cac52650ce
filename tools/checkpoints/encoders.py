"""Embedding models and rerankers. Those with sentence-transformers' files are run by that library, on text too."""

import importlib
import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import tokenizers
import torch
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from .model import Model, generate_tensor
from .settings import SIZES, Config

ENCODER: Config = {"num_key_value_heads": 4, "head_dim": 24}
ROBERTA = ENCODER | {"type_vocab_size": 1, "layer_norm_eps": 1e-5}
ONE_LABEL: Config = {"id2label": {"0": "LABEL_0"}}
MODERN_BERT = ENCODER | {
    "num_hidden_layers": 4, "local_attention": 20, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2,
    "cls_token_id": 1, "sep_token_id": 2,
}  # fmt: skip
NOMIC_PUBLISHED: Config = {
    "n_positions": 8192, "max_trained_positions": 2048, "activation_function": "swiglu", "causal": False, "prenorm": False,
    "qkv_proj_bias": False, "mlp_fc1_bias": False, "mlp_fc2_bias": False, "rotary_emb_base": 1000, "rotary_emb_fraction": 1.0,
    "rotary_emb_interleaved": False, "rotary_emb_scale_base": None, "rotary_scaling_factor": None,
}  # fmt: skip
SPECIAL_TOKENS = ["<s>", "<pad>", "</s>", "<|im_start|>", "<|im_end|>"]
TEXTS = ["A cat sleeps on the mat.", "Où est la gare? 駅はどこですか", "The lighthouse was dark. " * 20]
QUERY = "Who bought the lighthouse?"
RERANK_PREFIX = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n<Instruct>: '
)
RERANK_SUFFIX = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
RERANK_INSTRUCTION = "Given a web search query, retrieve relevant passages that answer the query"


def select_content(role: str) -> str:
    return f'messages | selectattr("role", "eq", "{role}") | map(attribute="content") | first'


RERANK_CHAT_TEMPLATE = (
    f'{RERANK_PREFIX}{{{{ {select_content("system")} | default("{RERANK_INSTRUCTION}") }}}}\n'
    f"<Query>: {{{{ {select_content('query')} }}}}\n<Document>: {{{{ {select_content('document')} }}}}{RERANK_SUFFIX}\n"
)
CHATML = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"


def make_vector_rows(values: torch.Tensor) -> list[Config]:
    return [{"position": 0, "ids": list(range(len(values))), "logits": round_values(values)}]


def round_values(values: Any) -> list[float]:
    return [round(x, 5) for x in values.tolist()]


def make_tokenizer_files(has_affixes: bool, chat_template: str | None = None) -> Config:
    """Return a byte-level BPE tokenizer, whose only merges are the tokens yes and no."""
    merges = [("y", "e"), ("ye", "s"), ("n", "o")]
    pieces = SPECIAL_TOKENS + sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()) + [a + b for a, b in merges]
    # llama.cpp's converter trims Gemma's embedding table to the count of pieces plus that of special tokens.
    pieces += [f"_{i}" for i in range(len(pieces), int(SIZES["vocab_size"]) - len(SPECIAL_TOKENS))]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({piece: i for i, piece in enumerate(pieces)}, merges))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    if has_affixes:
        tokenizer.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    config = {"tokenizer_class": "TokenizersBackend", "pad_token": "<pad>", "eos_token": "</s>", "bos_token": "<s>"}
    if chat_template:
        config |= {"chat_template": chat_template, "padding_side": "left"}
    return {"tokenizer.json": json.loads(tokenizer.to_str()), "tokenizer_config.json": config}


def make_transformer_config(task: str, output: str, output_name: str, max_length: int) -> Config:
    """Return sentence_bert_config.json for a model whose inputs are rendered by the chat template."""
    method = {"method": "forward", "method_output_name": output}
    modalities = {"text": method, "message": method | {"format": "flat"}}
    return {
        "transformer_task": task, "modality_config": modalities, "module_output_name": output_name, "max_seq_length": max_length,
    }  # fmt: skip


@dataclass
class Encoder(Model):
    """A model without an LM head. With one label it is a reranker."""

    files: Config = field(default_factory=dict)  # the directory's other JSON files

    def generate_tokens(self) -> list[int]:
        return [max(token, 2) for token in super().generate_tokens()]  # RoBERTa gives padding, id 1, no position

    def describe_tensor(self, name: str, saved: NDArray[Any]) -> Config:
        description = super().describe_tensor(name, saved)
        return description | {"spread": 2.0} if "relative_attention_bias" in name else description

    def compute_results(self, model: Any, tokens: list[int]) -> Config:
        if self.pooling:
            return super().compute_results(model, tokens)
        with torch.no_grad():
            return {"is_reranker": True, "rows": make_vector_rows(model(torch.tensor([tokens])).logits[0])}

    def write_converter_files(self, directory: Path, config: Config) -> None:
        super().write_converter_files(directory, config)
        self.write_files(directory)

    def write_files(self, directory: Path) -> None:
        for name, contents in self.files.items():
            (directory / name).parent.mkdir(exist_ok=True)
            (directory / name).write_text(json.dumps(contents))


class Qwen3Classifier(Encoder):
    """Qwen3-Reranker converted to a sequence classifier. The checkpoint lacks the prompt, which its users add."""

    def compute_results(self, model: Any, tokens: list[int]) -> Config:
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(self.files["tokenizer.json"]))
        scores = []
        for text in TEXTS:
            prompt = f"{RERANK_PREFIX}{RERANK_INSTRUCTION}\n<Query>: {QUERY}\n<Document>: {text}{RERANK_SUFFIX}"
            with torch.no_grad():
                scores.append(round_values(model(torch.tensor([tokenizer.encode(prompt).ids])).logits[0]))
        requests = [{"options": {}, "query": QUERY, "texts": TEXTS, "expected": scores}]
        return super().compute_results(model, tokens) | {"files": self.files, "requests": requests}


@dataclass
class SentenceModel(Encoder):
    """A sentence-transformers directory. Each of its modules is listed in modules.json by its config file."""

    requests: list[Config] = field(default_factory=lambda: [{}])  # the prompt options of each recorded call

    def __post_init__(self) -> None:
        paths = sorted(name.split("/")[0] for name in self.files if "/" in name)
        packages = {"1_LogitScore": "cross_encoder.modules"}
        modules = [{"path": "", "type": "sentence_transformers.models.Transformer"}] + [
            {"path": path, "type": f"sentence_transformers.{packages.get(path, 'models')}.{path[2:]}"} for path in paths
        ]
        self.files["modules.json"] = [module | {"name": str(i)} for i, module in enumerate(modules)]

    def describe_modules(self) -> dict[str, list[Config]]:
        modules = {}
        for name, config in self.files.items():
            if "_Dense/" in name:
                shapes: dict[str, tuple[int, ...]] = {"linear.weight": (config["out_features"], config["in_features"])}
                if config["bias"]:
                    shapes["linear.bias"] = shapes["linear.weight"][:1]
                if config.get("use_residual") and config["out_features"] != config["in_features"]:
                    shapes["residual.weight"] = shapes["linear.weight"]
                modules[name.split("/")[0]] = [self.describe_tensor(n, np.zeros(shape)) for n, shape in shapes.items()]
        return modules

    def write_files(self, directory: Path) -> None:
        super().write_files(directory)
        for path, tensors in self.describe_modules().items():
            save_file({t["name"]: generate_tensor(t) for t in tensors}, directory / path / "model.safetensors")

    def load_model(self, directory: Path) -> Any:
        self.write_files(directory)
        library = importlib.import_module("sentence_transformers")  # only these models need it
        model_class = library.SentenceTransformer if self.pooling else library.CrossEncoder
        return model_class(str(directory), device="cpu", model_kwargs={"attn_implementation": "eager"})

    def compute_results(self, model: Any, tokens: list[int]) -> Config:
        features = {"input_ids": torch.tensor([tokens]), "attention_mask": torch.ones(1, len(tokens), dtype=torch.long)}
        with torch.no_grad():
            output = model.eval()(features)["sentence_embedding" if self.pooling else "scores"][0]
        kind = {"pooling": self.pooling} if self.pooling else {"is_reranker": True}
        requests = [self.record_request(model, options) for options in self.requests]
        modules = self.describe_modules()
        return kind | {"files": self.files, "modules": modules, "rows": make_vector_rows(output), "requests": requests}

    def record_request(self, model: Any, options: Config) -> Config:
        arguments = {"prompt_name": options.get("prompt_name"), "prompt": options.get("instruction"), "batch_size": 1}
        request = {"options": options, "texts": TEXTS}
        if self.pooling:
            embeddings = model.encode(TEXTS, normalize_embeddings=True, **arguments)
            return request | {"expected": [round_values(row) for row in embeddings]}
        scores = model.predict([(QUERY, text) for text in TEXTS], activation_fn=torch.nn.Identity(), **arguments)
        return request | {"query": QUERY, "expected": [[score] for score in round_values(scores)]}


def make_dense_config(in_features: int, out_features: int, activation: str, **settings: Any) -> Config:
    activation_function = "torch.nn.modules." + ("linear." if activation == "Identity" else "activation.") + activation
    sizes = {"in_features": in_features, "out_features": out_features}
    return sizes | {"bias": False, "activation_function": activation_function} | settings


def make_embedder_files(pooling: str, include_prompt: bool) -> Config:
    prompts = {"query": "Find the answer: ", "passage": "<|im_start|>text: "}
    pooling_config = {"word_embedding_dimension": 96, f"pooling_mode_{pooling}": True, "include_prompt": include_prompt}
    return make_tokenizer_files(has_affixes=True) | {
        "1_Pooling/config.json": {"pooling_mode_mean_tokens": False} | pooling_config,
        "sentence_bert_config.json": {"max_seq_length": 100},
        "config_sentence_transformers.json": {"prompts": prompts, "default_prompt_name": "passage"},
    }


@dataclass
class JinaModel(Encoder):
    """jina-bert-v2, whose modeling code is not in transformers. run_layers has its equations."""

    has_qk_norm: bool = False  # the variant of the code and bilingual models

    def save_model(self, directory: Path) -> None:
        super().save_model(directory)
        config = json.loads((directory / "config.json").read_text())
        config |= {"architectures": ["JinaBertModel"], "position_embedding_type": "alibi", "feed_forward_type": "geglu"}
        (directory / "config.json").write_text(json.dumps(config))
        renames = {
            "intermediate.dense": "mlp.gated_layers",
            "output.dense": "mlp.wo",
            "output.LayerNorm": "mlp.layernorm",
        }
        if self.has_qk_norm:
            renames = dict(zip(renames, ("mlp.up_gated_layer", "mlp.down_layer", "layer_norm_2"), strict=True))
        tensors = load_file(directory / "model.safetensors")
        del tensors["embeddings.position_embeddings.weight"]
        for i in range(config["num_hidden_layers"]):
            layer = f"encoder.layer.{i}."
            del tensors[layer + "intermediate.dense.bias"]
            tensors[layer + "intermediate.dense.weight"] = np.tile(tensors[layer + "intermediate.dense.weight"], (2, 1))
            for suffix in (".weight", ".bias"):
                if self.has_qk_norm:
                    for norm in ("attention.self.layer_norm_q", "attention.self.layer_norm_k", "layer_norm_1"):
                        tensors[layer + norm + suffix] = tensors[layer + "output.LayerNorm" + suffix].copy()
                for old, new in renames.items():
                    if layer + old + suffix in tensors:
                        tensors[layer + new + suffix] = tensors.pop(layer + old + suffix)
        save_file(tensors, directory / "model.safetensors")

    def load_model(self, directory: Path) -> Any:
        weights = {name: torch.tensor(t) for name, t in load_file(directory / "model.safetensors").items()}
        return lambda tokens: SimpleNamespace(last_hidden_state=self.run_layers(weights, tokens[0])[None])

    def run_layers(self, weights: dict[str, torch.Tensor], tokens: torch.Tensor) -> torch.Tensor:
        functional = torch.nn.functional
        head_count = self.settings["num_attention_heads"]
        bloom = importlib.import_module("transformers.models.bloom.modeling_bloom")
        slopes = bloom.build_alibi_tensor(torch.ones(1, 2), head_count, torch.float32)[:, :, 1:]
        positions = torch.arange(len(tokens))
        bias = -slopes * (positions[:, None] - positions).abs()

        def normalize(name: str, x: torch.Tensor) -> torch.Tensor:
            return functional.layer_norm(x, x.shape[-1:], weights[name + ".weight"], weights[name + ".bias"], 1e-12)

        def project(name: str, x: torch.Tensor) -> torch.Tensor:
            return functional.linear(x, weights[name + ".weight"], weights.get(name + ".bias"))

        x = weights["embeddings.word_embeddings.weight"][tokens] + weights["embeddings.token_type_embeddings.weight"][0]
        x = normalize("embeddings.LayerNorm", x)
        for i in range(self.build_settings()["num_hidden_layers"]):
            layer = f"encoder.layer.{i}."
            q, k, v = (project(f"{layer}attention.self.{name}", x) for name in ("query", "key", "value"))
            if self.has_qk_norm:
                q = normalize(layer + "attention.self.layer_norm_q", q)
                k = normalize(layer + "attention.self.layer_norm_k", k)
            q, k, v = (t.unflatten(1, (head_count, -1)).transpose(0, 1) for t in (q, k, v))
            y = ((q @ k.mT / math.sqrt(q.shape[-1]) + bias).softmax(-1) @ v).transpose(0, 1).flatten(1)
            y = normalize(layer + "attention.output.LayerNorm", x + project(layer + "attention.output.dense", y))
            if self.has_qk_norm:
                y = normalize(layer + "layer_norm_1", x + y)
                up, gate = project(layer + "mlp.up_gated_layer", y).chunk(2, -1)
                x = normalize(layer + "layer_norm_2", y + project(layer + "mlp.down_layer", functional.gelu(gate) * up))
            else:
                gate, up = project(layer + "mlp.gated_layers", y).chunk(2, -1)
                x = normalize(layer + "mlp.layernorm", y + project(layer + "mlp.wo", functional.gelu(gate) * up))
        return x


def convert_to_published_nomic(config: Config) -> None:
    """Write the config keys of the published checkpoints' own modeling code."""
    names = {"hidden_size": "n_embd", "intermediate_size": "n_inner", "num_attention_heads": "n_head"}
    names |= {"num_hidden_layers": "n_layer", "layer_norm_eps": "layer_norm_epsilon"}
    config |= NOMIC_PUBLISHED | {new: config[old] for old, new in names.items()}


def convert_to_published_modern_bert(config: Config) -> None:
    """Write the layer pattern, RoPE bases and epsilon as the published checkpoints do."""
    ropes = config.pop("rope_parameters")
    config["global_rope_theta"] = ropes["full_attention"]["rope_theta"]
    config["local_rope_theta"] = ropes["sliding_attention"]["rope_theta"]
    config["global_attn_every_n_layers"] = config.pop("layer_types").index("full_attention", 1)
    config["layer_norm_eps"] = config["norm_eps"]
    remove_rms_epsilon(config)


def remove_rms_epsilon(config: Config) -> None:
    """Remove the decoders' key, which the converter prefers to norm_eps."""
    del config["rms_norm_eps"]


DEFAULT_ONLY: dict[str, list[str]] = {"default": []}
WITH_DENSE = {"default": ["--sentence-transformers-dense-modules"]}
PROMPT_REQUESTS: list[Config] = [{}, {"prompt_name": "query"}, {"instruction": "Cluster: "}, {"instruction": ""}]
JINA = {"num_attention_heads": 6, "num_key_value_heads": 6, "head_dim": 16}
CROSS_ENCODER_CONFIG: Config = {"model_type": "CrossEncoder", "prompts": {"query": "Find the answer: "}}

MODELS = {
    "roberta-mean": Encoder("RobertaModel", ROBERTA, pooling="mean_tokens"),
    "distilbert-score": Encoder(
        "DistilBertForSequenceClassification", ONE_LABEL | {"hidden_dim": 160}, converter_variants={}
    ),
    "mpnet-mean": Encoder("MPNetModel", ENCODER, pooling="mean_tokens", converter_variants={}),
    "nomic-bert-mean": Encoder(
        "NomicBertModel",
        ENCODER,
        convert_to_published_nomic,
        pooling="mean_tokens",
        converter_variants=DEFAULT_ONLY,
        files={"tokenizer.json": {"model": {"type": "WordPiece"}}},
    ),
    "modern-bert-mean": Encoder(
        "ModernBertModel", MODERN_BERT, remove_rms_epsilon, pooling="mean_tokens", converter_variants=DEFAULT_ONLY
    ),
    "modern-bert-score": Encoder(
        "ModernBertForSequenceClassification",
        MODERN_BERT | ONE_LABEL | {"hidden_activation": "silu", "global_attn_every_n_layers": 2},
        convert_to_published_modern_bert,
        converter_variants=DEFAULT_ONLY,
    ),
    "jina-mean": JinaModel("BertModel", JINA, pooling="mean_tokens"),
    "jina-code-mean": JinaModel("BertModel", JINA, pooling="mean_tokens", has_qk_norm=True),
    "bert-dense": SentenceModel(
        "BertModel",
        ENCODER,
        pooling="mean_tokens",
        files=make_embedder_files("mean_tokens", include_prompt=False)
        | {"2_Dense/config.json": make_dense_config(96, 32, "Tanh", bias=True, use_residual=True)}
        | {"3_Dense/config.json": make_dense_config(32, 32, "GELU", use_residual=True)},
        requests=PROMPT_REQUESTS,
        converter_variants={},
    ),
    "bert-cls-dense": SentenceModel(
        "BertModel",
        ENCODER,
        pooling="cls_token",
        files=make_embedder_files("cls_token", include_prompt=False)
        | {"2_Dense/config.json": make_dense_config(96, 32, "Identity")},
        requests=PROMPT_REQUESTS,
        converter_variants=WITH_DENSE,
    ),
    "gemma-embedding": SentenceModel(
        "Gemma3TextModel",
        {
            "num_hidden_layers": 6,
            "sliding_window": 20,
            "query_pre_attn_scalar": 32,
            "use_bidirectional_attention": True,
        },
        pooling="mean_tokens",
        files=make_embedder_files("mean_tokens", include_prompt=True)
        | {"2_Dense/config.json": make_dense_config(96, 128, "Identity")}
        | {"3_Dense/config.json": make_dense_config(128, 96, "Identity")},
        requests=[{"prompt_name": "query"}],
        converter_variants=WITH_DENSE,
    ),
    "qwen3-chat-embedding": SentenceModel(
        "Qwen3Model",
        {},
        pooling="lasttoken",
        files=make_embedder_files("lasttoken", include_prompt=True)
        | make_tokenizer_files(has_affixes=True, chat_template=CHATML)
        | {"2_Dense/config.json": make_dense_config(96, 32, "ReLU", bias=True)}
        | {
            "sentence_bert_config.json": make_transformer_config(
                "feature-extraction", "last_hidden_state", "token_embeddings", 100
            )
        },
        requests=[{"prompt_name": "query"}, {"instruction": ""}],
        converter_variants={},
    ),
    "xlm-roberta-score": SentenceModel(
        "XLMRobertaForSequenceClassification",
        ROBERTA | ONE_LABEL,
        files=make_tokenizer_files(has_affixes=True)
        | {"sentence_bert_config.json": {"max_seq_length": 100, "transformer_task": "sequence-classification"}}
        | {"config_sentence_transformers.json": CROSS_ENCODER_CONFIG},
        requests=[{}, {"prompt_name": "query"}],
    ),
    "qwen3-reranker": SentenceModel(
        "Qwen3ForCausalLM",
        {"tie_word_embeddings": True},
        files=make_tokenizer_files(has_affixes=False, chat_template=RERANK_CHAT_TEMPLATE)
        | {"1_LogitScore/config.json": {"true_token_id": 262, "false_token_id": 263}}
        | {"sentence_bert_config.json": make_transformer_config("text-generation", "logits", "causal_logits", 400)}
        | {"config_sentence_transformers.json": CROSS_ENCODER_CONFIG},
        requests=[{}, {"prompt_name": "query"}, {"instruction": "Find contradictions"}],
    ),
    "qwen3-score": Qwen3Classifier(
        "Qwen3ForSequenceClassification",
        ONE_LABEL | {"pad_token_id": 1},
        files=make_tokenizer_files(has_affixes=False, chat_template=CHATML),
        converter_variants={},
    ),
}
