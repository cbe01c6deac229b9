"""The ways in which a variant may ask to have an array laid out."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from workbench.codelets.calling.argument_types import ArrayType, Parts
from workbench.codelets.parameters import parse_pairs
from workbench.data.arrays import check_dtype
from workbench.modes import Mode


class Layout:
    """Elements that are kept as `dtype`, with the two codelets that convert them.

    `pack(usual: wb.R, other: wb.W)` and `unpack(other: wb.R, usual: wb.W)` need a variant for each
    kind of node that uses the layout.
    """

    def __init__(self, dtype: DTypeLike, pack: Any, unpack: Any) -> None:
        self._dtype, self._pack, self._unpack = np.dtype(dtype), pack, unpack
        check_dtype(self._dtype, "A layout")
        self._callers()

    def _callers(self) -> tuple[Any, Any]:
        """Return the present state of both codelets, which may have been defined again."""
        for role, codelet in (("pack", self._pack), ("unpack", self._unpack)):
            if not hasattr(codelet, "add_variant"):
                raise TypeError(f"A layout's {role} is a codelet, not {type(codelet).__name__}.")
            caller = codelet._caller
            modes = [None if p.is_list else p.mode for p in caller.parameters]
            if modes not in ([Mode.R, Mode.W], [Mode.R, Mode.RW]):
                raise TypeError(
                    f"{codelet!r} cannot be a layout's {role}. That takes two arrays and nothing "
                    "else: the source as wb.R, and then the target as wb.W."
                )
            if caller.uses_offsets or any(variant.layouts for variant in caller.variants):
                raise TypeError(
                    f"{codelet.name} converts every region of one shape alike, so it cannot use "
                    "offsets or layouts of its own. Take them out of its variants."
                )
        return self._pack._caller, self._unpack._caller

    def _type_for(self, usual: ArrayType) -> ArrayType:
        return ArrayType(self._dtype.base, usual.ndim + self._dtype.ndim)

    def __repr__(self) -> str:
        return f"wb.Layout({self._dtype}, {self._pack.name}, {self._unpack.name})"


class StructureOfArrays:
    """Each field of a structured array in a buffer of its own."""

    def _type_for(self, usual: ArrayType) -> Parts:
        names = usual.dtype.names or ()
        fields = [usual.dtype[name] for name in names]
        return Parts(names, tuple(ArrayType(f.base, usual.ndim + f.ndim) for f in fields))

    def __repr__(self) -> str:
        return "soa"


SOA = StructureOfArrays()
AnyLayout: TypeAlias = Layout | StructureOfArrays


def parse_layouts(
    given: Mapping[str, object] | str | None, namespace: Mapping[str, object]
) -> dict[str, AnyLayout]:
    """In text such as `p=soa, q=narrow`, any name but `soa` is a variable of `namespace`."""
    if isinstance(given, str):
        words = parse_pairs(given, "Layouts", "p=soa,q=my_layout")
        given = {name: w if w == "soa" else namespace.get(w, w) for name, w in words.items()}
    layouts: dict[str, AnyLayout] = {}
    for name, layout in (given or {}).items():
        if not isinstance(layout, Layout) and not (isinstance(layout, str) and layout == "soa"):
            raise ValueError(f"The layout of {name!r} is 'soa' or a `wb.Layout`, not {layout!r}.")
        layouts[name] = layout if isinstance(layout, Layout) else SOA
    return layouts


def unsuitable(layout: AnyLayout, given: object) -> str | None:
    """Return why an argument of this type cannot have the layout, if it cannot."""
    if not isinstance(given, ArrayType):
        return "that is for the handle of one array"
    if layout is SOA and not given.dtype.names:
        return f"that is for a structured array, not for {given.dtype}"
    return None
