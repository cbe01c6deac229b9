"""A template kernel as a plain one, in a namespace in which its parameters have their values.

All that reads or adapts a kernel then serves it too, which a kernel that only called it would hide.
"""

import re
from collections.abc import Sequence

from workbench.codelets.c import types
from workbench.codelets.c.kernel import Template
from workbench.codelets.c.libclang import (
    Cursor,
    Tree,
    children,
    kind,
    parameters_of,
    scope_of,
    walk,
)
from workbench.codelets.c.parsing import parse
from workbench.codelets.c.text import Edit, ParseError, edited, in_angle_brackets

_SPACE, _PROBE = "wb__instance", "wb__probe"
_TYPE_PARAMETER = re.compile(r"type-parameter-0-(\d+)")
# It stands for a type that only a call tells.
_PLACEHOLDER = "float"


def is_template(kernel: Cursor) -> bool:
    return kind(kernel) == "FUNCTION_TEMPLATE" or kernel.get_num_template_arguments() > 0


def instantiate(
    tree: Tree, kernels: list[Cursor], given: Sequence[str], options: Sequence[str], program: str
) -> tuple[str, Template | None]:
    """Return the new text, and what is left for calls to tell. `kernels` have one name.

    An empty argument is one that is not given. `program` is the source with its host code.
    """
    kernel = _overload(tree, kernels, given, options)
    start, stop = tree.span(kernel.extent)
    if any(re.search(r"\bauto\b", c.type.spelling) for c in parameters_of(kernel)):
        reason = "A parameter is `auto`. Begin with `template <class T>`, and make it a `T`."
        raise ParseError(reason, kernel.location.line)
    texts, head_end = in_angle_brackets(tree.code, start)
    edits: list[Edit] = [(*tree.span(k.extent), "") for k in kernels if k != kernel]
    alone = edited(tree.text, edits)
    if kind(kernel) != "FUNCTION_TEMPLATE":
        name_end = tree.position(kernel.location) + len(kernel.spelling)
        if tree.code[name_end:].lstrip().startswith("<"):
            edits.append((name_end, in_angle_brackets(tree.code, name_end)[1], ""))
        return edited(tree.text, [*edits, (start, head_end, "")]), None
    own = [c for c in children(kernel) if kind(c).startswith("TEMPLATE_") and "PARAM" in kind(c)]
    head, line = f"template <{', '.join(texts)}>", kernel.location.line
    if "..." in head or len(own) != len(texts):
        raise ParseError(f"`{head}` cannot be filled in. Call it from a plain kernel.", line)
    if len(given) > len(own):
        raise ParseError(f"`{head}` cannot take the arguments <{', '.join(given)}>.", line)
    outer, inner, sources = "", "", dict[int, str]()
    for index, (cursor, text) in enumerate(zip(own, texts, strict=True)):
        declared, _, value = (part.strip() for part in text.partition("="))
        if argument := "".join(given[index : index + 1]):
            # The argument may have a name that a parameter of the template hides.
            value = f"wb__argument{index}"
            outer += _binding(cursor, value, f"auto {value}", argument)
        elif source := _deduced_from(kernel, index):
            value, sources[index] = _PLACEHOLDER, source
        elif not value:
            raise ParseError(
                f"No call tells {cursor.spelling} of `{head}`. Give the arguments in the name, as "
                f"in `name={_example(kernel, own, program)!r}`.",
                line,
            )
        inner += _binding(cursor, cursor.spelling, declared, value) if cursor.spelling else ""
    edits.append((start, head_end, f"namespace {_SPACE} {{ {outer}{inner}"))
    edits += [(stop, stop, " }"), *_keep_dependent(tree, kernel, own)]
    if not sources:
        return edited(tree.text, edits), None
    words = re.compile(rf"\b(?:{'|'.join(own[index].spelling for index in sources)})\b")
    unknown = {
        c.spelling: c.type.spelling for c in parameters_of(kernel) if words.search(c.type.spelling)
    }
    return edited(tree.text, edits), Template(alone, given, sources, unknown)


def _binding(parameter: Cursor, name: str, declared: str, value: str) -> str:
    if kind(parameter) == "TEMPLATE_NON_TYPE_PARAMETER":
        return f"constexpr {declared} = {value}; "
    if kind(parameter) == "TEMPLATE_TYPE_PARAMETER":
        return f"typedef {value} {name}; "
    return f"template <class... A> using {name} = {value}<A...>; "


def _overload(
    tree: Tree, kernels: list[Cursor], given: Sequence[str], options: Sequence[str]
) -> Cursor:
    """Return the template or the specialisation that C++ takes for these arguments."""
    general = next((k for k in kernels if kind(k) == "FUNCTION_TEMPLATE"), kernels[-1])
    if not (kernels[1:] and given and all(given)):
        return general
    name = f"{scope_of(general)}{general.spelling}<{', '.join(given)}>"
    probe = parse(f"{tree.text}\nauto {_PROBE} = &{name};", "cuda", options).top_level
    uses = [c for top in probe if top.spelling == _PROBE for c in walk(top)]
    meant = [c.referenced for c in uses if kind(c) == "DECL_REF_EXPR" and c.referenced]
    places = [(c.get_definition() or c).location.offset for c in meant]
    return next((k for k in kernels if k.location.offset in places), general)


def _deduced_from(kernel: Cursor, index: int) -> str | None:
    """Return the first pointer to this type, since Python's numbers say less, or else a scalar."""
    found: list[tuple[bool, int, str]] = []
    for cursor in parameters_of(kernel):
        whole = cursor.type.get_canonical()
        element = types.element_of(types.pointee_of(whole))
        if (match := _TYPE_PARAMETER.fullmatch(types.spelling_of(element))) and int(
            match[1]
        ) == index:
            found.append((not types.is_pointer(whole), len(found), cursor.spelling))
    return min(found)[2] if found else None


def _example(kernel: Cursor, own: list[Cursor], program: str) -> str:
    if launch := re.search(rf"\b{kernel.spelling}\s*<[^<;]*>(?=\s*<<<)", program):
        return " ".join(launch[0].split())
    values = ["float" if kind(c) == "TEMPLATE_TYPE_PARAMETER" else "16" for c in own]
    return f"{kernel.spelling}<{', '.join(values)}>"


def _keep_dependent(tree: Tree, kernel: Cursor, own: list[Cursor]) -> list[Edit]:
    """Only in a template may the dead branch of `if constexpr` be wrong: so in a generic lambda."""
    start, stop = tree.span(children(kernel)[-1].extent)
    if not re.search(r"\bif\s+constexpr\b", tree.code[start:stop]):
        return []
    names = [c.spelling for c in parameters_of(kernel)]
    opening = f" [&]({', '.join(f'auto {name}' for name in ['wb__tag', *names])}) {{ "
    for cursor in own:
        name, sort = cursor.spelling, kind(cursor)
        if name and sort == "TEMPLATE_TYPE_PARAMETER":
            opening += f"using {name} = typename wb__same<{_SPACE}::{name}, decltype(wb__tag)>::T; "
        elif name and sort == "TEMPLATE_NON_TYPE_PARAMETER":
            value = f"{_SPACE}::{name}"
            opening += f"constexpr auto {name} = sizeof(wb__tag) ? {value} : {value}; "
    first = tree.position(kernel.extent.start)
    return [
        (first, first, "template <class A, class> struct wb__same { using T = A; }; "),
        (start + 1, start + 1, opening),
        (stop - 1, stop - 1, f"}}({', '.join(['0', *names])}); "),
    ]
