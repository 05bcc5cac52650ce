"""Helpers shared by the scripts that write golden files."""

import json
from pathlib import Path
from typing import Any

import torch

TESTDATA = Path(__file__).parent.parent / "host" / "internal" / "parity" / "testdata"
TOP_LOGIT_COUNT = 20


def compute_logit_rows(model: Any, tokens: list[int], stride: int) -> list[dict[str, Any]]:
    """Return the model's largest logits at the first positions, the last, and some between."""
    with torch.no_grad():
        top_logits = model(torch.tensor([tokens])).logits[0].topk(TOP_LOGIT_COUNT)
    count = len(tokens)
    return [
        {
            "position": p,
            "ids": top_logits.indices[p].tolist(),
            "logits": [round(x, 5) for x in top_logits.values[p].tolist()],
        }
        for p in sorted({0, 1, 2, *range(0, count, stride), *range(count - 4, count)})
    ]


def compute_embedding_rows(model: Any, tokens: list[int], pooling: str) -> list[dict[str, Any]]:
    """Return the pooled final hidden state as one row, in the format of the logit rows."""
    with torch.no_grad():
        hidden_states = model(torch.tensor([tokens])).last_hidden_state[0]
    embedding = {"mean_tokens": hidden_states.mean(0), "lasttoken": hidden_states[-1]}[pooling].tolist()
    return [{"position": 0, "ids": list(range(len(embedding))), "logits": [round(x, 5) for x in embedding]}]


def write_golden(name: str, golden: dict[str, Any]) -> None:
    """Write JSON with a line for each field, and for each element of a list of objects."""

    def encode_compact(value: Any) -> str:
        if isinstance(value, list) and isinstance(value[0], dict):
            return "[\n" + ",\n".join(map(encode_compact, value)) + "]"
        return json.dumps(value, separators=(",", ":"))

    path = TESTDATA / f"{name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("{" + ",\n".join(f'"{key}":{encode_compact(value)}' for key, value in golden.items()) + "}\n")
