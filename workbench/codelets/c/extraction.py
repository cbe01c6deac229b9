"""Taking one kernel, and what it needs, out of a CUDA program. The rest becomes blank lines.

NVRTC compiles no host code and has no host headers. libclang lacks those headers too, and so drops
statements. It therefore only says what each declaration declares. What one uses is told by the
words in it, which may keep too much, but never an overload too few.
"""

import bisect
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from workbench.codelets.c import headers
from workbench.codelets.c.libclang import (
    Cursor,
    Tree,
    children,
    declarations,
    is_kernel,
    kind,
    type_kind,
)
from workbench.codelets.c.parsing import parse
from workbench.codelets.c.text import (
    DIRECTIVE,
    Edit,
    Span,
    edited,
    without_comments,
    without_directives,
)

_HOST_CODE = re.compile(
    r"\bmain\s*\(|<<<|\bcuda(?:Malloc|Memcpy|Free|Launch|DeviceSync|GetDevice|GetErrorString)"
)
_DEFINITION = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)((?:.*\\\n)*.*)", re.M)
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(?:<([^>\n]+)>|"([^"\n]+)")', re.M)
_WORD = re.compile(r"[A-Za-z_]\w*|##")
_SCOPE = re.compile(r"\s*(?:(?:inline\s+)?namespace\b[\w:\s]*|extern\s*)")
_LEAD = re.compile(r"(?:\s|(?:public|private|protected)\s*:)*")
_FIXED_NUMBER = re.compile(r"(?:static\s+)?(const)\s+\w+\s+\w+\s*=(?:(?!\w\s*[(\[]).)*", re.S)
_NEXT = re.compile(r"\s*(.?)", re.S)
_CLASSES = {"STRUCT_DECL", "CLASS_DECL", "UNION_DECL", "CLASS_TEMPLATE"}
_CLASSES |= {"CLASS_TEMPLATE_PARTIAL_SPECIALIZATION"}
_FUNCTIONS = {"FUNCTION_DECL", "FUNCTION_TEMPLATE", "CXX_METHOD", "CONVERSION_FUNCTION"}
_FUNCTIONS |= {"CONSTRUCTOR", "DESTRUCTOR", "FRIEND_DECL"}
_FOR_DEVICES = {
    "__global__",
    "__device__",
    "__constant__",
    "__shared__",
    "__managed__",
    "constexpr",
}


@dataclass(eq=False)
class _Declaration:
    """It is needed once any of its `names` is used, if it has any, and all its `owners` are."""

    span: Span
    words: set[str]
    names: set[str] = field(default_factory=set)
    owners: set[str] = field(default_factory=set)
    kernel: Cursor = None
    is_for_host: bool = False
    correction: Edit | None = None


def extract(
    text: str, options: Sequence[str], wanted: str | None, in_header: Callable[[int], bool]
) -> str:
    """Leave the kernels named `wanted`, or else all that could be meant."""
    code = without_comments(text)
    is_program = bool(_HOST_CODE.search(code))
    if is_program or code.count("__global__") > 1 or "__constant__" in code:
        outline = _Outline(parse(text, "cuda", options, bodies=False), code, is_program)
        kernels = [each for each in outline.declarations if each.kernel is not None]
        roots = [each for each in kernels if each.kernel.spelling == wanted]
        roots = roots or [each for each in kernels if not in_header(each.kernel.location.line)]
        # With a brace too few, all is left for the compiler to find fault with.
        if kernels and outline.is_balanced:
            text = edited(text, outline.all_but(roots or kernels))
    return edited(text, _unwanted_includes(text, is_program))


def _unwanted_includes(text: str, is_program: bool) -> Iterator[Edit]:
    code = without_comments(text, keep_strings=True)
    used = _INCLUDE.sub("", code)
    for found in _INCLUDE.finditer(code):
        if not headers.is_wanted(found[1] or found[2], used, is_program):
            yield *found.span(), ""


class _Outline:
    def __init__(self, tree: Tree, everything: str, is_program: bool) -> None:
        """`everything` also has the branches that libclang did not take."""
        self._tree, self._everything, self._is_program = tree, everything, is_program
        self._code = without_directives(tree.code)
        self._macros = defaultdict[str, set[str]](set)
        for name, meaning in _DEFINITION.findall(everything):
            self._macros[name].update(_WORD.findall(meaning))
        self._macro_ends = dict(tree.span(c.extent) for c in tree.directives("MACRO_INSTANTIATION"))
        self.is_balanced = self._code.count("{") == self._code.count("}")
        cursors = list(declarations(tree.top_level))
        self._types = {c.spelling for c in cursors if kind(c) in _CLASSES}
        self.declarations = [
            each
            for part in self._split((0, len(everything)), cursors)
            for each in self._read(*part)
        ]

    def all_but(self, roots: list[_Declaration]) -> Iterator[Edit]:
        """Blank what `roots` do not need. Directives stay, as macros and conditions go on."""
        branches, used, left, new = self._other_branches(), set[str](), {*self.declarations}, roots
        if re.search(r"#\s*(?:el)?if.*__CUDA(?:_ARCH|CC_VER)", self._everything):
            used.update(*(each.words for each in branches if not each.is_for_host))
        while new:
            left.difference_update(new)
            used.update(*(each.words for each in new))
            new = [each for each in left if self._is_needed(each, used)]
        yield from (d.correction for d in self.declarations if d.correction and d not in left)
        end = 0
        for start, stop in sorted(d.span for d in [*left, *(b for b in branches if b.is_for_host)]):
            if start >= end:
                for found in DIRECTIVE.finditer(self._everything, start, end := stop):
                    if not re.match(r"\s*#\s*pragma", found[0]):
                        yield start, max(start, found.start() - 1), ""
                        start = found.end()
                yield start, stop, ""

    def _other_branches(self) -> list[_Declaration]:
        """Return those between the declarations that libclang did not take, as a device may."""
        spans, found = [each.span for each in self.declarations], []
        for start, stop in self._tree.skipped:
            if not any(first <= start < last for first, last in spans):
                code = without_directives(self._everything[start:stop])
                words = self._words(code)
                is_for_host = self._is_program and "(" in code and not words & _FOR_DEVICES
                span = self._everything.rfind("\n", 0, start) + 1, stop
                found.append(_Declaration(span, words, is_for_host=is_for_host))
        return found

    def _is_needed(self, it: _Declaration, used: set[str]) -> bool:
        if it.is_for_host or not it.owners <= used:
            return False
        # A macro that joins words may make any name.
        return not it.names or bool(it.names & used) or ("##" in used and it.kernel is None)

    def _words(self, code: str) -> set[str]:
        found = new = set(_WORD.findall(code))
        while new := {word for name in new for word in self._macros.get(name, ())} - found:
            found = found | new
        return found

    def _split(
        self, within: Span, cursors: Iterable[Cursor]
    ) -> Iterator[tuple[Span, list[Cursor]]]:
        """Yield each declaration's text, which may be more than libclang could read of it."""
        tree, code = self._tree, self._code
        placed = sorted(((tree.position(c.location), c) for c in cursors), key=lambda pair: pair[0])
        places, ends = [at for at, _ in placed], [tree.span(c.extent)[1] for _, c in placed]
        marks = {m.end(): m[0] for m in re.compile(r"[{};]").finditer(code, *within)}
        marks = {self._macro_ends[at]: "macro" for at in places if at in self._macro_ends} | marks
        start, depth = within[0], 0
        for end, mark in sorted(marks.items()):
            if not depth and (
                mark == "}" or (mark == "{" and _SCOPE.fullmatch(code, start, end - 1))
            ):
                start = end
                continue
            if depth := depth + (mark == "{") - (mark == "}"):
                continue
            own = slice(bisect.bisect_left(places, start), bisect.bisect_left(places, end))
            after = _NEXT.match(code, end)
            goes_on = (after and after[1] in "{;,(=[") or max(ends[own], default=0) > end
            if mark == ";" or not goes_on or not (after and after[1]):
                lead = _LEAD.match(code, start)
                yield (lead.end() if lead else start, end), [c for _, c in placed[own]]
                start = end

    def _read(self, span: Span, cursors: list[Cursor]) -> Iterator[_Declaration]:
        """Yield the methods for the host that a declaration has in it, and then itself."""
        text, own = self._everything[slice(*span)], self._declaration(span, cursors)
        for cursor in (c for c in cursors if kind(c) in _CLASSES and self._is_program):
            start, stop = self._tree.span(cursor.extent)
            body = self._code.find("{", start, stop) + 1, stop - 1
            parts = self._split(body, children(cursor)) if body[0] else ()
            for member in (each for part in parts for each in self._read(*part)):
                if member.is_for_host and "(" in self._code[slice(*member.span)]:
                    text = text.replace(self._everything[slice(*member.span)], " ")
                    yield member
            own.words = self._words(text)
        yield own

    def _declaration(self, span: Span, cursors: list[Cursor]) -> _Declaration:
        code = self._code[slice(*span)]
        made = _Declaration(span, self._words(self._everything[slice(*span)]))
        head, sorts = self._words(re.split(r"[{]", code)[0]), set(map(kind, cursors))
        for cursor in cursors:
            made.kernel = cursor if is_kernel(cursor) else made.kernel
            if (owner := cursor.semantic_parent) is not None and kind(owner) in _CLASSES:
                made.owners.add(owner.spelling)
            elif re.match(r"operator\b", cursor.spelling):
                made.names |= head & self._types
            elif kind(cursor) not in ("USING_DIRECTIVE", "STATIC_ASSERT"):
                made.names.add(cursor.spelling)
            if kind(cursor) == "ENUM_DECL":
                made.names.update(c.spelling for c in children(cursor))
        if not cursors and not code.startswith("using namespace"):
            made.names = set(re.findall(r"(\w+)\s*[(=\[{;]", re.split(r"(?<=[{=])", code)[0])) or {
                ""
            }
        if made.kernel is not None:  # Only another kernel's launch uses it.
            made.names = {f"{name}<<<" for name in made.names}
        made.words |= {f"{name}<<<" for name in re.findall(r"(\w+)(?:<[^<>]*>)?\s*<<<", code)}
        if sorts.intersection(_FUNCTIONS):
            made.is_for_host = not (head & _FOR_DEVICES or re.search(r"=\s*(default|delete)", code))
        elif sorts == {"VAR_DECL"} or not sorts:
            is_fixed = head & {"const", "typedef", "using", "namespace"} and "std" not in head
            made.is_for_host = not (head & {*_FOR_DEVICES, "texture", "surface"} or is_fixed)
        # nvcc works out one `const float` from another, and NVRTC only if they are `constexpr`.
        reals = [type_kind(c.type.get_canonical()) in ("FLOAT", "DOUBLE") for c in cursors]
        if sorts == {"VAR_DECL"} and all(reals) and (fixed := _FIXED_NUMBER.fullmatch(code)):
            made.correction = span[0] + fixed.start(1), span[0] + fixed.end(1), "constexpr"
            made.correction = None if head & _FOR_DEVICES else made.correction
        # Outside a program, CuPy takes what has no mark for the device's.
        made.is_for_host &= self._is_program
        made.is_for_host |= bool(re.match(r"(extern\s+)?template\s+\w", code))
        made.is_for_host |= self._is_program and bool(
            re.match(r"using\s+(namespace\s+)?std\b", code)
        )
        return made
