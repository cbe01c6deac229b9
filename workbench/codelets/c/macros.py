"""The values of a source's macros, and the source with other values."""

import re
from collections.abc import Mapping, Sequence

from workbench.codelets.c.text import DEFINITION, Edit, device_macros, edited, without_comments

_PROBE = "wb__value_of_macro"
_WORD = re.compile(r"\S+")


def value_of(name: str, text: str, target: str, options: Sequence[str]) -> int | float | None:
    """Return None unless it is a macro for a number, and for the same one on every device."""
    from workbench.codelets.c import libclang
    from workbench.codelets.c.parsing import parse

    hidden = "".join(f"#undef {each}\n" for each in device_macros(without_comments(text)))
    space = "__constant" if target == "opencl" else "const"
    probe = f"\n\n{hidden}#ifdef {name}\n{space} double {_PROBE} = {name};\n#endif\n"
    found = [c for c in parse(text + probe, target, options).top_level if c.spelling == _PROBE]
    value = libclang.constant(found[0]) if found else None
    return int(value) if value is not None and float(value).is_integer() else value


def is_mentioned(name: str, text: str) -> bool:
    return re.search(rf"\b{name}\b", without_comments(text)) is not None


def redefined(text: str, defines: Mapping[str, str]) -> str:
    """Return the text with these values in place, and a line before it for each that it lacks."""
    # A comment may begin on such a line and go on, so only the code is taken out.
    code, head, edits = without_comments(text, keep_strings=True), "", list[Edit]()
    for name, value in defines.items():
        own = [found for found in DEFINITION.finditer(code) if found[1] == name]
        head += "" if own else f"#define {name} {value}\n"
        for found in own:
            edits.append((*found.span(1), f"{name} {value}"))
            edits += [(*old.span(), "") for old in _WORD.finditer(code, found.end(1), found.end())]
    return head + edited(text, edits)
