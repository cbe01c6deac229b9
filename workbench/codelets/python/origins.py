"""Whose a function, a class or a module is: the user's own, or a library's."""

import dis
import sys
import types
from pathlib import Path

# What these hold does not change within a version, so they are used as they are.
_LIBRARIES = {"numba", "numpy", "scipy"}
_STANDARD_FOLDER = str(Path(dis.__file__).parent)


def _module_name(value: object) -> str:
    is_module = isinstance(value, types.ModuleType)
    return str(getattr(value, "__name__" if is_module else "__module__", ""))


def in_library(value: object) -> bool:
    """Say whether it comes with Python, or is one of those that numba knows."""
    package = (name := _module_name(value)).partition(".")[0]
    if name == "workbench" or name.startswith("workbench.codelets."):  # Such as `wb.parallel`.
        return True
    if package in sys.stdlib_module_names:
        # A user's own `wave.py` is not the standard library's.
        file = getattr(sys.modules.get(package), "__file__", None)
        return file is None or file.startswith(_STANDARD_FOLDER)
    return package in _LIBRARIES


def is_installed(value: object) -> bool:
    """Say whether it comes from a package, which nobody edits and any worker can import."""
    name = _module_name(value)
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    is_ours = name.partition(".")[0] == "workbench"
    is_packaged = name != "__main__" and ("site-packages" in file or "dist-packages" in file)
    return is_ours or is_packaged or in_library(value)
