"""Stages: the parts of a network that a backend can run as one graph.

A stage is a module's method that maps tensors, in nested named tuples, to the same. It never reads a tensor's value on
the host, so its operations depend only on the shapes of its inputs.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, get_args, get_type_hints

from torch import Tensor


class Backend:
    """Runs stages. This base class calls them as they are."""

    def run_stage[Output](self, name: str, method: Callable[..., Output], *inputs: Any) -> Output:
        """Return `method(*inputs)`. `name` identifies the method, together with every constant that shapes it."""
        return method(*inputs)


EAGER_BACKEND = Backend()


def flatten_tensors(value: Any, path: str) -> Iterator[tuple[str, Tensor]]:
    """Yield each tensor in the nested tuples `value`, with its dotted path, which starts with `path`."""
    if isinstance(value, Tensor):
        yield path, value
    elif isinstance(value, tuple):
        for key, field in zip(getattr(value, "_fields", range(len(value))), value, strict=True):
            yield from flatten_tensors(field, f"{path}.{key}")


def unflatten_tensors(annotation: Any, tensors: Mapping[str, Tensor], path: str) -> Any:
    """Invert `flatten_tensors` for a value of the type `annotation`. A tensor that is not in `tensors` is None."""
    tuple_type, field_types = _find_tuple_type(annotation)
    if tuple_type is None:
        return tensors.get(path)
    return tuple_type(*(unflatten_tensors(hint, tensors, f"{path}.{key}") for key, hint in field_types.items()))


@cache
def _find_tuple_type(annotation: Any) -> tuple[Any, dict[str, Any]]:
    """Return the named tuple type in `annotation`, which may be optional, and the types of its fields."""
    for candidate in get_args(annotation) or [annotation]:
        if hasattr(candidate, "_fields"):
            return candidate, get_type_hints(candidate)
    return None, {}
