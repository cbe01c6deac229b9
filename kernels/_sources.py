"""The C sources that ship beside the modules. Each is written once, for the type `real`."""

import functools
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import workbench as wb

# By the label of its variants.
_REALS = {"float32": "float", None: "double"}


@functools.cache
def source(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def source_for(target: str, name: str) -> str:
    """Return the OpenCL file `name` as the compiler of `target` takes it."""
    if target == "cuda":
        return source("opencl_in_cuda.cu") + source(name).replace("__kernel", "__global__")
    return source(name)


def add_c_variants(
    codelet: wb.Codelet,
    name: str,
    targets: Sequence[str] = ("cuda", "opencl"),
    *,
    indices: Sequence[str] = (),
    **settings: Any,
) -> None:
    """Give `codelet` its kernel in the OpenCL file `name`, for each target and each real type.

    With `indices`, there is also a variant for each of these C types, which is named `integer`.
    """
    for target in targets:
        text = source_for(target, name)
        for label, real in _REALS.items():
            for index in indices or [""]:
                macros = f"-Dreal={real} -Dreal4={real}4" + (f" -Dinteger={index}" if index else "")
                full = " ".join(filter(None, (label, index))) or None
                codelet.add_variant(
                    target, text, label=full, build_options=macros, check=False, **settings
                )
