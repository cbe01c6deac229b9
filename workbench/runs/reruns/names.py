"""Finding the name under which another process can import a value."""

import functools
import importlib
import site
import sys
import types
from collections.abc import Iterator
from typing import Any

from workbench.codelets.python.origins import in_library


def is_installed(module: types.ModuleType) -> bool:
    """Say whether a module is a package's or Python's, and not the user's own."""
    if module.__name__.partition(".")[0] == "workbench" or in_library(module):
        return True
    return module.__name__ != "__main__" and str(vars(module).get("__file__")).startswith(
        _folders()
    )


@functools.cache
def _folders() -> tuple[str, ...]:
    return (*site.getsitepackages(), site.getusersitepackages())


def published(value: Any) -> tuple[str, str] | None:
    """Return the installed module that has this function or class, and its name there."""
    name = callable(value) and getattr(value, "__qualname__", getattr(value, "__name__", None))
    if not isinstance(name, str):
        return None
    own = sys.modules.get(str(getattr(value, "__module__", None)))
    if own is not None and not is_installed(own):
        return None
    if own is not None and _follow(own, name) is value:
        return own.__name__, name
    # A ufunc, or a method such as `np.random.rand`, may not know where it is.
    name = name.rpartition(".")[2]
    return next(((found, name) for found, m in _having(name, value) if is_installed(m)), None)


def exporter(name: str, value: object) -> str | None:
    """Return any module that has this global, and can be imported."""
    return next((found for found, _ in _having(name, value)), None)


def _having(name: str, value: object) -> Iterator[tuple[str, types.ModuleType]]:
    found = [
        (key, module)
        for key, module in list(sys.modules.items())
        if type(module) is types.ModuleType and vars(module).get(name) is value
        if not key.startswith("__") and vars(module).get("__spec__")
    ]
    own = getattr(value, "__module__", None)
    return iter(sorted(found, key=lambda item: (item[0] != own, len(item[0]))))


def _follow(module: object, name: str) -> object:
    return functools.reduce(lambda held, part: getattr(held, part, None), name.split("."), module)


def load(module: str, name: str = "") -> Any:
    # What is public is found wherever it lay when the run was saved.
    is_ours = module.startswith("workbench.") and not module.startswith("workbench.kernels")
    if is_ours and name.partition(".")[0] in sys.modules["workbench"].__all__:
        module = "workbench"
    return functools.reduce(getattr, filter(None, name.split(".")), importlib.import_module(module))
