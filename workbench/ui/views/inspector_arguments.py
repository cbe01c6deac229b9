"""A task's arguments, under the names that its codelet's source gives them."""

import ast
import re
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.basics.boxes import extent, volume
from workbench.models.descriptions import VariantInfo
from workbench.modes import Mode
from workbench.runs.analysis.tables import format_box
from workbench.traces.trace import OWN_SHARE, SCRATCH, Table, Trace, array_name

MOST_ARGUMENTS = 16
_MODES = {**{mode.value: mode.name for mode in Mode}, SCRATCH: "Scratch", OWN_SHARE: "Reduce"}
_ANNOTATION = re.compile(rf"\b({'|'.join(Mode.__members__)})\b")


def arguments(trace: Trace, accesses: Table, variant: VariantInfo | None) -> list[dict[str, Any]]:
    modes = [_MODES.get(mode, "?") for mode in accesses["mode"].tolist()]
    names = _names(trace, variant, modes) if variant else None
    described = []
    for place, region in enumerate(accesses["region"][:MOST_ARGUMENTS].tolist()):
        array, box = trace.regions[region].array, trace.regions[region].box
        info = trace.arrays[array]
        # StarPU's handles have a size, but no shape or type.
        shape = "" if trace.from_starpu else f"{' × '.join(map(str, extent(box)))} {info.dtype}"
        described.append(
            {
                "parameter": names[place] if names else "",
                "mode": modes[place],
                "data": array_name(trace, array),
                "region": "" if extent(box) == info.shape else format_box(box),
                "shape": shape.strip(),
                "bytes": volume(box) * info.itemsize,
                "tile": {"array": array, "box": [list(span) for span in box]},
            }
        )
    return described


def scalars(trace: Trace, task: int) -> list[tuple[str, str]]:
    given = trace.scalars(task) if trace.scalars else {}
    return [
        (name, str(value) if isinstance(value, np.number | np.bool_) else reprlib.repr(value)[:80])
        for name, value in list(given.items())[:MOST_ARGUMENTS]
    ]


def _names(trace: Trace, ran: VariantInfo, modes: Sequence[str]) -> list[str] | None:
    """Return a name for each access, unless the sources leave a doubt about which is which."""
    name = trace.codelets[ran.codelet]
    variants = [variant for variant in trace.variants if variant.codelet == ran.codelet]
    # C parameters bind by name, so their order is the call's only if no variant says otherwise.
    in_c = [variant for variant in variants if variant.target in ("cuda", "opencl", "c", "cpp")]
    if len(in_c) == len(variants):
        found = {tuple(_pointers(variant.source, name)) for variant in in_c}
    else:
        others = [variant for variant in variants if variant not in in_c]
        found = {tuple(_annotated(variant.source, name, modes)) for variant in others} - {()}
    names = list(found.pop()) if len(found) == 1 else []
    return names if len(names) == len(modes) else None


def _pointers(source: str, name: str) -> list[str]:
    signature = re.search(rf"\bvoid\s+{re.escape(name)}\s*\(([^)]*)\)", source)
    return re.findall(r"\*[^,]*?(\w+)\s*(?:,|$)", signature[1]) if signature else []


def _annotated(source: str, name: str, modes: Sequence[str]) -> list[str]:
    """Return the names of a Python function's data parameters, if they have these modes."""
    try:
        functions = [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)]
    except (SyntaxError, ValueError, RecursionError):
        return []
    functions = [function for function in functions if function.name == name] or functions
    if len(functions) != 1:
        return []
    given = functions[0].args
    declared = [
        (parameter.arg, mode[1], "list[" in text)
        for parameter in (*given.posonlyargs, *given.args, *given.kwonlyargs)
        if parameter.annotation
        and (mode := _ANNOTATION.search(text := ast.unparse(parameter.annotation)))
    ]
    if sum(is_list for _, _, is_list in declared) > 1:
        return []
    length = len(modes) - len(declared) + 1
    named = [
        (f"{parameter}[{index}]" if is_list else parameter, mode)
        for parameter, mode, is_list in declared
        for index in range(length if is_list else 1)
    ]
    return [name for name, _ in named] if [mode for _, mode in named] == list(modes) else []
