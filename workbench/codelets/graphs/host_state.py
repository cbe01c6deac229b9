"""Whether Python code could enqueue other work the next time that it is called.

A CUDA graph repeats what the code enqueued once, with the arguments that it gave its kernels then.
`cupy.random.poisson`, for one, takes its seed from the host. When in doubt, the code is called.
"""

import inspect
import types
from collections.abc import Iterable

import numpy as np

from workbench.codelets.python import bytecode, values
from workbench.codelets.python.bindings import UNBOUND, Live
from workbench.codelets.python.functions import FunctionVariant
from workbench.codelets.python.origins import is_installed
from workbench.codelets.python.snapshot import Snapshot

_CHANGING = {"random", "rand", "urandom", "secrets", "time", "datetime"}


def may_vary(variant: FunctionVariant, scalars: Iterable[object]) -> bool:
    codes = (c for each in variant.snapshot.family.values() for c in bytecode.walk_code(each.code))
    names = {part for code in codes for name in code.co_names for part in name.split(".")}
    used = (each for each, _ in values.walk([*variant.snapshot.values(), *scalars]))
    return bool(variant.watch.shared or names & _CHANGING) or not all(map(_is_steady, used))


def _is_steady(value: object) -> bool:
    if value is UNBOUND or isinstance(value, Snapshot | Live | np.dtype | np.ufunc | slice | range):
        return True
    if isinstance(value, types.ModuleType):
        return is_installed(value) and _CHANGING.isdisjoint(value.__name__.split("."))
    kind = value if isinstance(value, type) else type(value)
    if not is_installed(kind):  # Nobody has looked at what its methods use.
        methods = (
            n for base in kind.__mro__ for n, m in vars(base).items() if inspect.isfunction(m)
        )
        return all(name.startswith("__") and name != "__call__" for name in methods)
    if inspect.isroutine(value) and getattr(value, "__self__", None) is not None:
        return _is_steady(value.__self__)  # type: ignore[union-attr]
    owner = value if inspect.isroutine(value) else kind
    home = str(getattr(owner, "__module__", "")).split(".")
    is_code = inspect.isroutine(value) or value is kind or home[0] in ("cupy", "cupyx", "numba")
    return values.is_data(value) or (is_code and is_installed(owner) and _CHANGING.isdisjoint(home))
