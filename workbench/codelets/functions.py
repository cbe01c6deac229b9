"""Variants that are Python functions: `python` and `cupy`, and the base of the compiled ones."""

import ast
import inspect
import re
import textwrap
import traceback
import types
import typing
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from workbench.codelets.fingerprints import fingerprint
from workbench.codelets.mode_checks import Uses
from workbench.codelets.parameters import NO_DEFAULT, Parameter
from workbench.codelets.scalars import declared_dtype
from workbench.codelets.snapshot import Snapshot, walk_code
from workbench.codelets.source import Source
from workbench.codelets.variant import Variant
from workbench.drivers.base import Rest
from workbench.errors import CompileError
from workbench.modes import Mode, Reducer, as_declared, split
from workbench.places import quote

RETURNS_A_VALUE = "A kernel cannot return a value. Write results to a wb.W or wb.RW argument."


class FunctionVariant(Variant):
    def __init__(
        self,
        target: str,
        given: Any,
        name: str | None,
        label: str | None,
        modes: Mapping[str, Mode | Reducer],
    ) -> None:
        function = getattr(given, "py_func", given)
        if not isinstance(function, types.FunctionType):
            raise TypeError(
                f"A {target} variant is a function or its source, not {type(given).__name__}."
            )
        code = function.__code__
        super().__init__(
            target, name or function.__name__, (), code.co_filename, code.co_firstlineno, label
        )
        compiled = target.startswith("numba")
        self.snapshot = Snapshot(given if compiled else function, for_numba=compiled)
        self.prints = any(
            "printf" in constant
            for inner in walk_code(code)
            for constant in inner.co_consts
            if isinstance(constant, str)
        )
        # Whether it ends on the host, after its work on the device.
        self.yields = bool(code.co_flags & inspect.CO_GENERATOR)
        is_async = code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR)
        if is_async or (self.yields and target != "cupy"):
            raise self.error(
                "A kernel is a plain function, with no `async`. Only a `cupy` variant may `yield`."
            )
        declared = inspect.signature(function, follow_wrapped=not compiled).parameters.values()
        self.keyword_only = sum(each.kind is each.KEYWORD_ONLY for each in declared)
        self.parameters = [self._parameter(function, each, modes) for each in declared]
        self._examine_source(function)
        self._function: Callable[..., object] | None = None

    def _parameter(
        self,
        function: types.FunctionType,
        declared: inspect.Parameter,
        modes: Mapping[str, Mode | Reducer],
    ) -> Parameter:
        name, annotation = declared.name, declared.annotation
        if declared.kind in (declared.VAR_POSITIONAL, declared.VAR_KEYWORD):
            raise self.error(f"A kernel cannot take *{name}. For many handles, use `list[wb.R]`.")
        if isinstance(annotation, str):
            try:
                annotation = eval(annotation, function.__globals__)
            except Exception as error:
                raise self.error(
                    f"The annotation of {name!r} cannot be evaluated: {error}."
                ) from None
        inner = annotation.__args__[0] if typing.get_origin(annotation) is list else annotation
        annotated = as_declared(inner) if isinstance(inner, Mode | Reducer) else None
        given = modes.get(name, annotated)
        if annotated and given != annotated:
            raise self.error(
                f"{name!r} is annotated {annotated!r}, but its given mode is {given!r}."
            )
        if given:
            mode, reducer = split(given)
            is_list = annotated is not None and inner is not annotation
            return Parameter(name, mode, True, is_list, default=declared.default, reducer=reducer)
        spelling = None if annotation is NO_DEFAULT else annotation
        return Parameter(
            name, dtype=declared_dtype(annotation), spelling=spelling, default=declared.default
        )

    def _examine_source(self, function: types.FunctionType) -> None:
        """Refuse the mistakes that are plain to see, and note how each parameter is used."""
        self._evident: set[tuple[str, Mode]] = set()
        try:
            lines, first = inspect.getsourcelines(function)
            definition = ast.parse(textwrap.dedent("".join(lines))).body[0]
        except (OSError, SyntaxError):
            return  # They are caught when it compiles, or on its first task.
        if not isinstance(definition, ast.FunctionDef):
            return
        ast.increment_lineno(definition, first - 1)
        self.line = definition.lineno
        for node in _own_nodes(definition):
            value = node.value if isinstance(node, ast.Return) else None
            # A call may well return None.
            if value and ast.unparse(value) != "None" and not isinstance(value, ast.Call):
                raise self.error(RETURNS_A_VALUE, value.lineno)
        self.parameters = [self._examined(p, Uses(definition, p.name)) for p in self.parameters]

    def _examined(self, parameter: Parameter, uses: Uses) -> Parameter:
        name = parameter.name
        if uses.is_filled_first() and not parameter.is_list:
            self._evident.add((name, Mode.W))
        if uses.is_only_updated():
            self._evident.add((name, Mode.Reduce))
        if uses.is_only_read():
            self._evident.add((name, Mode.R))
        return replace(
            parameter,
            written_at=uses.written_at(),
            read_first_at=uses.read_first_at(),
            overwritten_at=uses.overwritten_at(),
            rebound_at=uses.rebound_at(),
        )

    def evidently_keeps(self, name: str, mode: Mode) -> bool:
        return (name, mode) in self._evident

    def behaviour(self) -> tuple[object, bool]:
        self.snapshot.complete()
        return fingerprint(self.snapshot)

    def call(self, *values: object) -> Rest:
        """Run the function on a value for each of its parameters, as far as its `yield`."""
        if self._function is None:
            self.snapshot.complete()
            self._function = self.snapshot.rebuild()
        split = len(values) - self.keyword_only
        named = {p.name: v for p, v in zip(self.parameters[split:], values[split:], strict=True)}
        result: Any = self._function(*values[:split], **named)
        if self.yields:
            return partial(_finish, result) if _advance(result) else None
        if result is not None:
            raise TypeError(RETURNS_A_VALUE)
        return None

    def find_line(self, error: BaseException) -> tuple[str, int]:
        files = {member.code.co_filename for member in self.snapshot.family.values()}
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
            if frame.f_code.co_filename in files:
                return frame.f_code.co_filename, line
        return self.filename, self.line


def _advance(steps: Generator[object, None, object]) -> bool:
    """Run a kernel up to its next `yield`, and say whether there was one."""
    try:
        value, has_yielded = next(steps), True
    except StopIteration as end:
        value, has_yielded = end.value, False
    if value is not None:
        raise TypeError(RETURNS_A_VALUE)
    return has_yielded


def _finish(steps: Generator[object, None, object]) -> None:
    if _advance(steps):
        steps.throw(TypeError("A kernel may `yield` only once. Make two tasks of it."))


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.FunctionDef | ast.Lambda | ast.ClassDef):
            yield child
            yield from _own_nodes(child)


def define(source: Source, namespace: dict[str, Any], name: str | None) -> types.FunctionType:
    """Run Python source in `namespace`, and return the function that is its kernel."""
    try:
        tree = ast.parse(source.text, source.filename)
        exec(compile(tree, source.filename, "exec", dont_inherit=True), namespace)
    except SyntaxError as error:
        place = quote(source.filename, error.lineno)
        raise CompileError(f"The variant is not valid Python. {place}\n{error.msg}") from None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = next((f.lineno for f in frames if f.filename == source.filename), None)
        reason = f"{type(error).__name__}: {error}"
        raise CompileError(
            f"The variant cannot be defined. {quote(source.filename, line)}\n{reason}"
        ) from error
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    if not functions:
        raise CompileError(f"{source.filename} defines no function. Write the kernel with `def`.")
    used = {
        n.id for f in functions for n in ast.walk(f) if isinstance(n, ast.Name) and n.id != f.name
    }
    # The kernel is the function of that name, or else the last that has modes and is no helper.
    kernel = max(
        reversed(functions),
        key=lambda f: (f.name == name, has_modes(namespace[f.name]), f.name not in used),
    )
    for other in functions:
        if other is not kernel and other.name not in used and has_modes(namespace[other.name]):
            warnings.warn(
                f"Only {kernel.name} becomes a codelet. Give {other.name} a cell of its own.",
                stacklevel=2,
            )
    result: types.FunctionType = namespace[kernel.name]
    return result


def has_modes(function: object) -> bool:
    annotations = getattr(function, "__annotations__", {}).values()
    return any(
        re.search(r"\b(R|W|RW|Commute|Reduce)\b", repr(annotation)) for annotation in annotations
    )
