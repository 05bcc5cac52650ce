"""Architectures whose metadata and layers differ from the common decoder's. They exist only at the published size."""

from . import gemma4, gpt_oss, nemotron_h, qwen4

FAMILIES = {module.MODEL.architecture: module for module in (gemma4, gpt_oss, nemotron_h, qwen4)}
