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
    DEFINITION,
    DIRECTIVE,
    INCLUDE,
    Edit,
    Span,
    edited,
    without_comments,
    without_directives,
)

_HOST_CODE = re.compile(
    r"\bmain\s*\(|<<<|\bcuda(?:Malloc|Memcpy|Free|Launch|DeviceSync|GetDevice|GetErrorString)"
)
_WORD = re.compile(r"[A-Za-z_]\w*|##")
_SCOPE = re.compile(r"\s*(?:(?:inline\s+)?namespace\b[\w:\s]*|extern\s*)")
_LEAD = re.compile(r"(?:\s|(?:public|private|protected)\s*:)*")
_FIXED_NUMBER = re.compile(r"(?:static\s+)?(const)\s+\w+\s+\w+\s*=(?:(?!\w\s*[(\[]).)*", re.S)
_DECLARED = re.compile(r"(\w+)\s*[(=\[{;]")
_LAUNCHED = re.compile(r"(\w+)(?:<[^<>]*>)?\s*<<<")
_INSTANTIATION = re.compile(r"(extern\s+)?template\s+\w")
_NEXT = re.compile(r"\s*(catch\b|.?)", re.S)
_CLASSES = {"STRUCT_DECL", "CLASS_DECL", "UNION_DECL", "CLASS_TEMPLATE"}
_CLASSES |= {"CLASS_TEMPLATE_PARTIAL_SPECIALIZATION"}
_FUNCTIONS = {"FUNCTION_DECL", "FUNCTION_TEMPLATE", "CXX_METHOD", "CONVERSION_FUNCTION"}
_FUNCTIONS |= {"CONSTRUCTOR", "DESTRUCTOR", "FRIEND_DECL"}
_FOR_DEVICES = {f"__{word}__" for word in ("global", "device", "constant", "shared", "managed")}
_FOR_DEVICES |= {"constexpr"}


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
    if not (_HOST_CODE.search(code) or code.count("__global__") > 1 or "__constant__" in code):
        return edited(text, _unwanted_includes(text, is_program=False))
    outline = _Outline(parse(text, "cuda", options, bodies=False), code)
    kernels = [each for each in outline.declarations if each.kernel is not None]
    if not (roots := [each for each in kernels if each.kernel.spelling == wanted]):
        roots = [each for each in kernels if not in_header(each.kernel.location.line)] or kernels
        # One that a mistake hides from libclang may be the one that is meant.
        others = (d for d in outline.declarations if d.kernel is None and not d.is_for_host)
        roots = [*roots, *(each for each in others if "__global__" in each.words)]
    # With a brace too few, all is left for the compiler to find fault with.
    if kernels and outline.is_balanced:
        text = edited(text, outline.all_but(roots))
    return edited(text, _unwanted_includes(text, outline.is_program))


def _unwanted_includes(text: str, is_program: bool) -> Iterator[Edit]:
    code = without_comments(text, keep_strings=True)
    used = INCLUDE.sub("", code)
    for found in INCLUDE.finditer(code):
        if not headers.is_wanted(found[1] or found[2], used, is_program):
            yield *found.span(), ""


class _Outline:
    def __init__(self, tree: Tree, everything: str) -> None:
        """`everything` also has the branches that libclang did not take."""
        self._tree, self._everything = tree, everything
        self.is_program = bool(_HOST_CODE.search(tree.code))
        self._code = without_directives(tree.code)
        self._macros = defaultdict[str, set[str]](set)
        for name, meaning in DEFINITION.findall(everything):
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
                is_for_host = self.is_program and "(" in code and not words & _FOR_DEVICES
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
            opens_scope = mark == "{" and _SCOPE.fullmatch(code, start, end - 1)
            if not depth and (mark == "}" or opens_scope):
                start = end
                continue
            if depth := depth + (mark == "{") - (mark == "}"):
                continue
            own = slice(bisect.bisect_left(places, start), bisect.bisect_left(places, end))
            after = _NEXT.match(code, end)
            goes_on = (after and after[1] in (*"{;,(=[", "catch")) or max(
                ends[own], default=0
            ) > end
            if mark == ";" or not goes_on or not (after and after[1]):
                lead = _LEAD.match(code, start)
                yield (lead.end() if lead else start, end), [c for _, c in placed[own]]
                start = end

    def _read(self, span: Span, cursors: list[Cursor]) -> Iterator[_Declaration]:
        """Yield the methods for the host that a declaration has in it, and then itself."""
        text, own = self._everything[slice(*span)], self._declaration(span, cursors)
        for cursor in (c for c in cursors if kind(c) in _CLASSES and self.is_program):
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
        head, sorts = self._words(code.partition("{")[0]), set(map(kind, cursors))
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
            made.names = {"", *_DECLARED.findall(re.split(r"(?<=[{=])", code)[0])}
        if made.kernel is not None:  # Only another kernel's launch uses it.
            made.names = {f"{name}<<<" for name in made.names}
        made.words |= {f"{name}<<<" for name in _LAUNCHED.findall(code)}
        # Outside a program, CuPy takes what has no mark for the device's.
        made.is_for_host = self.is_program and _is_unmarked(code, head, sorts)
        made.is_for_host |= bool(_INSTANTIATION.match(code))
        # nvcc works out one `const float` from another, and NVRTC only if they are `constexpr`.
        fixed = sorts == {"VAR_DECL"} and not head & _FOR_DEVICES and _FIXED_NUMBER.fullmatch(code)
        if fixed and type_kind(cursors[0].type.get_canonical()) in ("FLOAT", "DOUBLE"):
            made.correction = span[0] + fixed.start(1), span[0] + fixed.end(1), "constexpr"
        return made


def _is_unmarked(code: str, head: set[str], sorts: set[str]) -> bool:
    """Say whether nvcc would keep a declaration from devices. `head` has the words before a `{`."""
    if head & _FOR_DEVICES:
        return False
    if sorts & _FUNCTIONS:
        return not re.search(r"=\s*(default|delete)", code)
    if sorts <= {"VAR_DECL"}:  # A texture stays, so that the error can name it.
        kept = {"const", "typedef", "using", "namespace", "texture", "surface"}
        return "std" in head or not head & kept
    return bool(re.match(r"using\s+(namespace\s+)?std\b", code))
