"""The `__constant__` variables that a host would fill, as parameters of the kernel.

A module has one copy of such a variable, which tasks on several streams, or the nodes of a graph,
would overwrite for each other. A parameter is each launch's own. The kernel hands it to its helpers
through shared memory, which is each block's own.

A `__device__` variable that the program copies to or from goes the same way, and may be written.
"""

import re
from collections.abc import Iterable, Iterator

from workbench.codelets.c import libclang, types
from workbench.codelets.c.libclang import Cursor, Tree, children, kind, scope_of, type_kind, walk
from workbench.codelets.c.text import Edit, ParseError, Span, edited, without_comments

_NO_VALUE = re.compile(r"(?!\s*\()[^={;,]*[;,]")
_COPIED = re.compile(r'\bcudaMemcpy(?:ToSymbol\w*\s*\(|FromSymbol\w*\s*\([^,;]*,)\s*["&]?(\w+)')
_FIRST_THREAD = "threadIdx.x + threadIdx.y + threadIdx.z == 0"


def as_parameters(
    tree: Tree, kernel: Cursor, separators: list[int], program: str
) -> tuple[str, str] | None:
    """Return the new text, and what the kernel must do first, unless it uses no such variable.

    `separators` are those of its parameters, and `program` is the source with its host code.
    """
    if not (variables := _shared_with_host(tree, program)):
        return None
    code = without_comments(tree.text)
    functions = [(f, list(walk(f))) for f in _functions(tree.top_level)]
    edits, added, handed = list[Edit](), list[str](), ""
    first, last = _body(tree, kernel)
    for name, declared in variables.items():
        users = [f for f, inside in functions if _uses(tree, code, f, inside, declared[0])]
        if not users:
            continue
        if name in [c.spelling for c in libclang.parameters_of(kernel)]:
            reason = f"{name!r} is both a parameter and a variable of the device. Rename one."
            raise ParseError(reason, kernel.location.line)
        # Under another name, a use that was missed here is an error, and does not read zeros.
        places = [tree.position(c.location) + len(name) for c in declared]
        edits += [(at, at, "__declared") for at in places]
        is_array = type_kind(declared[0].type.get_canonical()) in types.ARRAYS
        const = "const " * _is_constant(declared[0])
        is_pointer = is_array or not const
        own, held = (f"{scope_of(declared[0])}{name}__{word}" for word in ("type", "held"))
        after = f" typedef decltype({name}__declared) {name}__type;"
        if helpers := [_body(tree, f)[0] for f in users if f != kernel]:
            after += f" __shared__ {own}{'*' * is_pointer} {name}__held;"
            edits += [(at, at, f" auto& {name} = {'*' * is_pointer}{held};") for at in helpers]
            handed += f" {held} = {f'({own}*)' * is_pointer}{name};"
        end = tree.code.index(";", places[0]) + 1
        edits.append((end, end, after))
        added.append(f"{const}{own}{'*' * (is_pointer and not is_array)} {name}")
        if is_pointer:  # The body, and its `sizeof`, must still see the variable itself.
            whole = f" auto {name}__all = ({own}*){name}; {{ auto& {name} = *{name}__all;"
            edits += [(first, first, whole), (last, last, "} ")]
    if not added:
        return None
    edits.append(_addition(tree, kernel, separators, ", ".join(added)))
    opening = handed and f" if ({_FIRST_THREAD}) {{{handed} }} __syncthreads();"
    return edited(tree.text, edits), opening


def _shared_with_host(tree: Tree, program: str) -> dict[str, list[Cursor]]:
    """Return the declarations of each variable whose value would be the host's to give or take."""
    copied = _COPIED.findall(without_comments(program, keep_strings=True))
    if not copied and "__constant__" not in tree.code:
        return {}
    found: dict[str, list[Cursor]] = {}
    for cursor in libclang.declarations(tree.top_level):
        if kind(cursor) == "VAR_DECL":
            found.setdefault(cursor.spelling, []).append(cursor)
    for name, declared in list(found.items()):
        ends = [tree.position(c.location) + len(name) for c in declared]
        signs = name in copied, all(_NO_VALUE.match(tree.code, end) for end in ends)
        if not (any if _is_constant(declared[0]) else all)(signs):
            del found[name]
    return found


def _is_constant(variable: Cursor) -> bool:
    return "CUDACONSTANT_ATTR" in map(kind, children(variable))


def _functions(cursors: Iterable[Cursor]) -> Iterator[Cursor]:
    for cursor in libclang.declarations(cursors):
        if parts := children(cursor):
            yield from [cursor] if kind(parts[-1]) == "COMPOUND_STMT" else _functions(parts)


def _body(tree: Tree, function: Cursor) -> Span:
    start, stop = tree.span(children(function)[-1].extent)
    return start + 1, stop - 1


def _uses(tree: Tree, code: str, function: Cursor, inside: list[Cursor], variable: Cursor) -> bool:
    """The tree lacks some statements, and the text what macros stand for, so both are searched."""
    name, (start, stop) = variable.spelling, _body(tree, function)
    if namesakes := [c for c in inside if c.spelling == name and kind(c) != "MEMBER_REF_EXPR"]:
        meant = [c.referenced for c in namesakes if kind(c) == "DECL_REF_EXPR"]
        return any(c is not None and c.canonical == variable.canonical for c in meant)
    if any(c.spelling == name for c in inside) and kind(function) != "FUNCTION_DECL":
        return False  # A method may mean a field.
    mention = re.search(rf"(?<![\w.])(?<!->){name}\b", code[start:stop])
    return bool(mention) and start > tree.position(variable.location)


def _addition(tree: Tree, kernel: Cursor, separators: list[int], added: str) -> Edit:
    """They come last, but for the parameters that have a default."""
    if not libclang.parameters_of(kernel):
        return separators[0] + 1, separators[-1], added
    default = tree.code.find("=", separators[0], separators[-1])
    if default < 0:
        return separators[-1], separators[-1], f", {added}"
    at = max(place for place in separators if place < default) + 1
    return at, at, f"{added}, "
