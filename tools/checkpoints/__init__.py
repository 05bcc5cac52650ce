"""The small random models of the parity tests. Each module's MODELS has the cases of some families."""

import importlib
import pkgutil

from .model import Model


def list_models() -> dict[str, Model]:
    modules = [importlib.import_module(f"{__name__}.{info.name}") for info in pkgutil.iter_modules(__path__)]
    return {name: model for module in modules for name, model in getattr(module, "MODELS", {}).items()}
