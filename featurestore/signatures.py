"""Reading the parameters of a user's function."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from typing import Any


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Give a function's parameters, even if its annotations use names that are imported only for type checking."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters
