"""How far each model of transformers can use an attention implementation that it has not met."""

import functools
import sys
import warnings
from typing import Any

import torch
from transformers import PreTrainedModel

from kiln._error import Error

NAMES = "kiln", "paged|kiln"
"""The same implementation. The older versions have that prefix for continuous batching."""

# Not a functools.cache, which torch.compile would look through.
_EAGER_ONLY: dict[type, bool] = {}


def is_stock(kind: type) -> bool:
    """Whether a class is transformers' own, and not a user's."""
    return kind.__module__.startswith("transformers.")


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator, unused-ignore]
def knows_only_eager(config: type) -> bool:
    """Whether this config's models need additive masks. Raises if they would not call Kiln."""
    if config not in _EAGER_ONLY:
        models = [model for model in _descendants(PreTrainedModel) if model.config_class is config]
        # This reads a model's source, which one of the user's own may not have.
        stock = [model for model in models if is_stock(model)]
        if stock and not any(model._can_set_attn_implementation() for model in stock):
            raise Error(
                f"the model of {config.__name__} computes attention itself, and cannot use Kiln; "
                'load it with attn_implementation="eager"'
            )
        flexible = any(model._supports_sdpa or model._supports_flash_attn for model in models)
        _EAGER_ONLY[config] = bool(models) and not flexible
    return _EAGER_ONLY[config]


def _descendants(base: type) -> list[Any]:
    return [each for child in base.__subclasses__() for each in (child, *_descendants(child))]


@functools.cache
def watch_loading() -> None:
    """transformers has no hook for this. Each model calls the method before it makes its layers."""
    choose = PreTrainedModel.get_correct_attn_implementation

    @functools.wraps(choose)
    def choose_and_admit(model: Any, *args: Any, **kwargs: Any) -> Any:
        name = choose(model, *args, **kwargs)
        if name in NAMES:
            for kind in type(model).__mro__:
                if is_stock(kind) and issubclass(kind, PreTrainedModel):
                    _admit(kind, name)
                    break
        return name

    PreTrainedModel.get_correct_attn_implementation = choose_and_admit


def _admit(model: Any, implementation: str) -> None:
    """Lets the layers that compute attention themselves load, and says that they do."""
    source = sys.modules[model.__module__]
    own = []
    for name, layers in vars(source).items():
        # Such a layer has a class for each implementation, which the model looks up by name.
        if name.endswith("_ATTENTION_CLASSES"):
            layer = layers.setdefault(implementation, layers.get("sdpa", layers["eager"]))
            own.append(layer.__name__)
    if own or not model._can_set_attn_implementation():
        part = ", ".join(own) or f"the model of {model.config_class.__name__}"
        warnings.warn(f"{part} computes attention itself, without Kiln", RuntimeWarning, 1)
