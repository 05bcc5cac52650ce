"""Write the logits of an F32 qwen35moe file's MTP head to stdout, computed in float64.

Row p pairs token p with the main model's normalized hidden state at p - 1, which llama.cpp supplies; row 0 gets zeros.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGUFReader
from numpy.typing import NDArray

from llamacpp import Llama, parse_arguments

Array = NDArray[np.float64]


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def softmax(x: Array) -> Array:
    e = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(e / e.sum(-1, keepdims=True))


def apply_swiglu(u: Array, gate: Array, up: Array, down: Array) -> Array:
    g = u @ gate.T
    return (g * sigmoid(g) * (u @ up.T)) @ down.T


class MTPHead:
    def __init__(self, path: Path) -> None:
        self.file = GGUFReader(path)
        layer_prefix = f"blk.{self.read_key('block_count') - 1}."
        self.weights: dict[str, Array] = {
            t.name.removeprefix(layer_prefix).removesuffix(".weight"): np.array(t.data, np.float64)
            for t in self.file.tensors
        }

    def read_key(self, name: str) -> Any:
        return self.file.fields["qwen35moe." + name].contents()

    def apply_rms_norm(self, x: Array, name: str) -> Array:
        epsilon = self.read_key("attention.layer_norm_rms_epsilon")
        return np.asarray(self.weights[name] * x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon))

    def apply_rope(self, x: Array) -> Array:
        half = self.read_key("rope.dimension_count") // 2
        angles = np.arange(len(x))[:, None, None] * self.read_key("rope.freq_base") ** (-np.arange(half) / half)
        rotated = (x[..., :half] + 1j * x[..., half : 2 * half]) * np.exp(1j * angles)
        return np.concatenate([rotated.real, rotated.imag, x[..., 2 * half :]], -1)

    def apply_attention(self, u: Array) -> Array:
        n, heads, d = len(u), self.read_key("attention.head_count"), self.read_key("attention.key_length")
        query_and_gate = (u @ self.weights["attn_q"].T).reshape(n, heads, 2, d)
        q = self.apply_rope(self.apply_rms_norm(query_and_gate[:, :, 0], "attn_q_norm"))
        k = self.apply_rope(self.apply_rms_norm((u @ self.weights["attn_k"].T).reshape(n, -1, d), "attn_k_norm"))
        v = (u @ self.weights["attn_v"].T).reshape(n, -1, d)
        k, v = (np.repeat(x, heads // x.shape[1], 1) for x in (k, v))
        scores = np.einsum("phd,thd->hpt", q, k) / np.sqrt(d) + np.triu(np.full((n, n), -np.inf), 1)
        mixed = np.einsum("hpt,thd->phd", softmax(scores), v) * sigmoid(query_and_gate[:, :, 1])
        return np.asarray(mixed.reshape(n, -1) @ self.weights["attn_output"].T)

    def apply_moe(self, u: Array) -> Array:
        parts = ("gate", "up", "down")
        y = sigmoid(u @ self.weights["ffn_gate_inp_shexp"])[:, None] * apply_swiglu(
            u, *(self.weights[f"ffn_{p}_shexp"] for p in parts)
        )
        for row, router_scores in enumerate(softmax(u @ self.weights["ffn_gate_inp"].T)):
            expert_ids = np.argsort(-router_scores)[: self.read_key("expert_used_count")]
            for e in expert_ids:
                y[row] += (
                    router_scores[e]
                    / router_scores[expert_ids].sum()
                    * apply_swiglu(u[row], *(self.weights[f"ffn_{p}_exps"][e] for p in parts))
                )
        return y

    def compute_logits(self, tokens: list[int], previous_hidden: Array) -> Array:
        pair = [
            self.apply_rms_norm(self.weights["token_embd"][tokens], "nextn.enorm"),
            self.apply_rms_norm(previous_hidden, "nextn.hnorm"),
        ]
        x = np.concatenate(pair, -1) @ self.weights["nextn.eh_proj"].T
        x += self.apply_attention(self.apply_rms_norm(x, "attn_norm"))
        x += self.apply_moe(self.apply_rms_norm(x, "post_attention_norm"))
        return self.apply_rms_norm(x, "nextn.shared_head_norm") @ self.weights["output"].T


def main() -> None:
    args = parse_arguments(__doc__)
    main_model, head = Llama(args, output_hidden_states=True), MTPHead(args.model)
    for tokens in args.sequences:
        hidden = main_model.compute_hidden_states(tokens).astype(np.float64)
        previous_hidden = np.vstack([np.zeros_like(hidden[:1]), hidden[:-1]])
        sys.stdout.buffer.write(head.compute_logits(tokens, previous_hidden).astype(np.float32).tobytes())


if __name__ == "__main__":
    main()
