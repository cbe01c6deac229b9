"""Functions whose `njit` names their signatures.

Those say how scalars are converted and which arrays suit, as in plain numba. But a kernel's arrays
may be read-only, which `float64[:]` does not allow, so the code is for each array's own type.
"""

from collections.abc import Sequence
from typing import Any

import numba
from numba.core import typing
from numba.core.errors import TypingError
from numba.core.registry import cpu_target

types: Any = numba.types


def best(signatures: Sequence[Any], given: Sequence[Any]) -> Any:
    """Return the signature that numba would choose if all arrays could be written, or None."""
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_overload("", signatures, [*map(_writable, given)], {})


def no_match(name: str, signatures: Sequence[Any], given: Sequence[Any]) -> str:
    def listed(kinds: Sequence[Any]) -> str:
        return f"({', '.join(str(types.unliteral(_writable(kind))) for kind in kinds)})"

    return (
        f"{name} has signatures for {' and '.join(listed(each.args) for each in signatures)}, but "
        f"gets {listed(given)}. Convert the arguments, add a signature, or leave all of them out."
    )


def restrict(dispatcher: Any, signatures: Sequence[Any]) -> None:
    """Have compiled code call it only as the signatures allow."""
    name, usual = dispatcher.py_func.__name__, dispatcher.get_call_template

    def get_call_template(args: Any, kws: Any) -> Any:
        if dispatcher.is_compiling:  # It calls itself.
            return usual(args, kws)
        pysig, given = dispatcher.fold_argument_types(args, kws)
        if not (chosen := best(signatures, given)):
            raise TypingError(no_match(name, signatures, given))
        kinds = tuple(map(_converted, given, chosen.args))
        # It may return a view of what it was given.
        result = None if _has_arrays(chosen.return_type) else chosen.return_type
        dispatcher.compile(typing.signature(result, *kinds))
        only = [dispatcher.overloads[kinds].signature]
        return typing.make_concrete_template(name, name, only), pysig, given, {}

    dispatcher.get_call_template = get_call_template


def _like(model: Any, items: Sequence[Any]) -> Any:
    return types.BaseTuple.from_types(items, getattr(model, "instance_class", None))


def _writable(kind: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        return _like(kind, [*map(_writable, kind)])
    if isinstance(kind, types.Optional):
        return types.Optional(_writable(kind.type))
    return types.Array(kind.dtype, kind.ndim, kind.layout) if _has_arrays(kind) else kind


def _has_arrays(kind: Any) -> bool:
    if isinstance(kind, types.BaseTuple):
        return any(map(_has_arrays, kind))
    return isinstance(kind.type if isinstance(kind, types.Optional) else kind, types.Array)


def _converted(given: Any, wanted: Any) -> Any:
    if isinstance(given, types.BaseTuple) and isinstance(wanted, types.BaseTuple):
        return _like(wanted, [*map(_converted, given, wanted)])
    if _has_arrays(given) or isinstance(given, types.Dispatcher):
        return given
    return wanted
