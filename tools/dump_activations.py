"""Saves what transformers computes for one prompt, for `host plugin diff`.

The file holds `tokens`, the input of the first layer as `embedded`, the output of each layer as
`blk.N`, and `logits` if the model has them. Needs torch and transformers.
"""

import argparse
from collections.abc import Callable
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

PROMPT = "The lighthouse keeper counted 417 ships that winter, and wrote each name in a small green book."


def load_model(name: str) -> Any:
    """Loads the class that the checkpoint was saved from, in float32."""
    classes = transformers.AutoConfig.from_pretrained(name).architectures or ["AutoModelForCausalLM"]
    return getattr(transformers, classes[0]).from_pretrained(name, dtype=torch.float32).eval()


def find_layers(model: Any) -> torch.nn.ModuleList:
    """Returns the module list with one module for each layer that has the most parameters."""
    count = model.config.get_text_config().num_hidden_layers
    lists = [m for m in model.modules() if isinstance(m, torch.nn.ModuleList) and len(m) == count]
    return max(lists, key=lambda layers: sum(p.numel() for p in layers.parameters()))


def record_activations(model: Any, tokens: list[int]) -> dict[str, torch.Tensor]:
    saved = {"tokens": torch.tensor(tokens, dtype=torch.float32)}

    def save_activation(name: str, value: Any) -> None:
        batch = value[0] if isinstance(value, tuple) else value
        saved[name] = batch[0].float().clone().contiguous()

    def make_output_hook(name: str) -> Callable[[Any, Any, Any], None]:
        return lambda _layer, _args, output: save_activation(name, output)

    layers = find_layers(model)
    layers[0].register_forward_pre_hook(
        lambda _layer, args, kwargs: save_activation("embedded", args or kwargs["hidden_states"]),
        with_kwargs=True,
    )
    for index, layer in enumerate(layers):
        layer.register_forward_hook(make_output_hook(f"blk.{index}"))
    with torch.no_grad():
        logits = getattr(model(torch.tensor([tokens])), "logits", None)
    if logits is not None and logits.dim() == 3:
        save_activation("logits", logits)
    return saved


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hugging Face model directory, or owner/repo")
    parser.add_argument("out", help="the .safetensors file to write")
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--tokens", type=int, nargs="+", help="token ids, in place of the prompt")
    args = parser.parse_args()
    name = args.model.removeprefix("hf:")
    tokens = args.tokens or transformers.AutoTokenizer.from_pretrained(name)(args.prompt).input_ids
    save_file(record_activations(load_model(name), tokens), args.out)


if __name__ == "__main__":
    main()
