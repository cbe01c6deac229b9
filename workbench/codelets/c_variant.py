"""`cuda` and `opencl` variants."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence

from workbench.codelets.argument_types import ArrayType, Parts, Usage
from workbench.codelets.c_conditions import live_code, with_plain_kernels
from workbench.codelets.c_groups import grouped, prefix_among
from workbench.codelets.c_parser import CParameter, ParseError, find_kernel
from workbench.codelets.c_types import points_to
from workbench.codelets.c_unit import Unit
from workbench.codelets.parameters import NO_DEFAULT, Parameter
from workbench.codelets.source import Source
from workbench.codelets.variant import Variant
from workbench.drivers.base import SOURCE_NAME, BuildError, Device, Kernel
from workbench.drivers.verdicts import Verdict, line_of
from workbench.errors import CompileError
from workbench.modes import Mode, Reducer, split
from workbench.places import quote

# A kernel is renamed, since names such as `dot`, `step` and `norm` belong to built-in functions.
_SUFFIX = "__codelet"
_DIAGNOSTIC = re.compile(
    rf"^(?P<before>.*?)\b{SOURCE_NAME}[:(](?P<line>\d+)[\d:)]*\s*(?P<after>.*)$", re.M
)
# Where in the compiler's own headers a macro was written, which is of no use to its user.
_SPELLING = re.compile(r"<Spelling=[^>]*>: ")
_THREAD_INDEX = re.compile(r"Idx\b|_id\b|_rank\b|\basm\b")
_C_NAMES = {"f8": "double", "f4": "float", "i1": "char", "i2": "short", "i4": "int", "i8": "long"}
_C_NAMES |= {
    "b1": "char",
    **{f"u{code[1]}": f"unsigned {name}" for code, name in _C_NAMES.items() if code[0] == "i"},
}


class CVariant(Variant):
    def __init__(
        self,
        target: str,
        source: Source,
        unit: Unit,
        name: str | None,
        label: str | None,
        modes: Mapping[str, Mode | Reducer],
        checked_at_once: bool,
    ) -> None:
        super().__init__(target, name or "a codelet", (), source.filename, 1, label)
        self.unit, self.text = unit, unit.text
        # The parser's positions are in this text, which has the same lines.
        self._plain = with_plain_kernels(unit.text, target)
        self.given_modes, self.checked_at_once = modes, checked_at_once
        try:
            self.kernel = find_kernel(self._plain, target, name, self._in_header)
        except ParseError as error:
            raise self.error(f"{error}{unit.advice()}", self._line_of(error.position)) from None
        self.name, self.line = name or self.kernel.name, self._line_of(self.kernel.start)
        self.parameters = [self._parameter(c, modes) for c in self.kernel.parameters if not c.local]
        code = live_code(self.text, target)
        self.prints = "printf" in code
        self.tells_threads_apart = _THREAD_INDEX.search(code) is not None
        reasons = tuple((f.message, self._line_of(f.span[0])) for f in self.kernel.failures)
        self.verdict = Verdict(reasons) if reasons else None
        # As a `cupy` variant that yields, it then ends on the host.
        self.yields = bool(reasons)
        self._needs_doubles = re.search(r"\bdouble\d*\b", code) is not None

    def behaviour(self) -> tuple[object, bool]:
        return (self.kernel.name, self.given_modes, self.unit.options), True

    def place(self, line: int) -> tuple[str, int]:
        return self.unit.origin(line)

    def find_line(self, error: BaseException) -> tuple[str, int]:
        return self.place(line_of(error) or self.line)

    def _in_header(self, position: int) -> bool:
        return self.place(self._line_of(position))[0] != self.filename

    def _line_of(self, position: int) -> int:
        return self._plain.count("\n", 0, position) + 1

    def _parameter(self, c: CParameter, modes: Mapping[str, Mode | Reducer]) -> Parameter:
        line = self._line_of(c.span[0])
        if not c.pointer:
            if c.dtype is None or c.dtype.names:
                reason = f"The scalar {c.name!r} has the type `{c.type}`. Use a plain numeric type."
                raise self.error(reason + self.unit.advice(), line)
            default = NO_DEFAULT if c.default is None else c.default
            return Parameter(c.name, dtype=c.dtype, spelling=c.type, default=default)
        mode, reducer = split(modes.get(c.name, Mode.R if c.const else Mode.RW))
        if c.const and mode.writes:
            raise self.error(f"{c.name!r} is const, but its given mode is {mode!r}.", line)
        written_at = None if c.written is None else self._line_of(c.written)
        return Parameter(
            c.name,
            mode,
            c.name in modes,
            dtype=c.dtype,
            spelling=c.type,
            const=c.const,
            written_at=written_at,
            reducer=reducer,
        )

    def declared(self, others: Sequence[Sequence[Parameter]] = ()) -> Sequence[Parameter]:
        return grouped(self.parameters, self.given_modes, self.layouts, others)

    def owner(self, pointer: str, usage: Usage) -> tuple[str, str | None]:
        """Return the argument that a pointer belongs to, and the part of it that it is."""
        if pointer in usage.parameters:
            return pointer, None
        own = {parameter.name for parameter in self.parameters}
        groups = [name for name, p in usage.parameters.items() if p.mode and name not in own]
        name = prefix_among(groups, pointer) or pointer
        return name, pointer[len(name) + 1 :]

    def _reads(self, pointer: str, usage: Usage) -> bool:
        """Say whether a pointer may only be read."""
        name, part = self.owner(pointer, usage)
        fixed = getattr(usage.types.get(name), "read_only", ())
        return usage.parameters[name].mode is Mode.R or part in fixed

    def lack(self, device: Device | None) -> str | None:
        if device and self._needs_doubles and not device.doubles:
            return f"{device.name} has no double precision, which it uses."
        return None

    def mismatch(self, usage: Usage) -> str | None:
        if reason := super().mismatch(usage):
            return reason
        usage = self.sees(usage)
        pointers = [parameter for parameter in self.parameters if parameter.mode]
        reasons = [self._pointer_mismatch(pointer, usage) for pointer in pointers]
        for name, given in usage.types.items():
            if isinstance(given, Parts) and usage.parameters[name].mode is Mode.W:
                written = {pointer.name for pointer in pointers if not pointer.const}
                wanted = [f"{name}_{key}" for key in given.names if key not in given.read_only]
                if left := [pointer for pointer in wanted if pointer not in written]:
                    reasons.append(
                        f"{name!r} is wb.W, so all of it must be written, but the {self.title} of "
                        f"{self.name} cannot write {', '.join(left)}. Add that, or use wb.RW."
                    )
        return next(filter(None, reasons), None)

    def _pointer_mismatch(self, own: Parameter, usage: Usage) -> str | None:
        name, part = self.owner(own.name, usage)
        given, takes = usage.types[name], f"the {self.title} of {self.name} takes"
        if isinstance(given, Parts):
            if part not in given.names:
                offered = ", ".join(f"{name}_{key}" for key in given.names)
                return f"{name!r} comes as the pointers {offered}, but {takes} {own.name}."
            given = given.arrays[given.names.index(part)]
        elif part is not None:
            return (
                f"{name!r} is one array, but {takes} {own.name}. Pass data that has this buffer, "
                f"or for a field give the variant layouts={{{name!r}: 'soa'}}."
            )
        if points_to(own.spelling, own.dtype, given.dtype):
            return None
        said = f"{own.name!r} is {given.dtype}, but {takes} `{own.spelling}*`"
        if own.dtype is None:
            return (
                f"{said}. That can be checked only for a numeric type or a plain struct of them, "
                f"declared once in the source or its headers.{self.unit.advice()}"
            )
        return (
            f"{said}, which is {own.dtype}. Convert the array, or add a variant for this type "
            "under a label."
        )

    def compile(self, device: Device, usage: Usage) -> Kernel:
        """Compile for `device`. `usage` may leave out the types, to check the source alone."""
        name, source = self.kernel.name + _SUFFIX, self._adapted(usage, constant=True)
        options = tuple(self.unit.options)
        try:
            return device.compile(source, name, options)
        except BuildError as error:
            log, hint = str(error), ""
            if any(header in log for header in self.unit.missing):
                hint = self.unit.advice()
        if (as_written := self._adapted(usage, constant=False)) != source:
            with contextlib.suppress(BuildError):
                device.compile(as_written, name, options)
                hint = (
                    "\nA pointer whose mode is wb.R is const. To write it, declare it wb.RW. "
                    "A read_only buffer, such as a sparse matrix's indices, is never written."
                )
        raise self._explain(log, device, hint)

    def _adapted(self, usage: Usage, *, constant: bool) -> str:
        """Return the source as the compiler gets it. Every line keeps its number."""
        names = {self.kernel.name_end, *self.kernel.mentions}
        edits = [(end, end, _SUFFIX) for end in names] + self.kernel.corrections
        edits += self._failure_edits()
        for c in self.kernel.parameters:
            given = usage.types.get(c.name)
            if constant and c.pointer and not (c.const or c.local) and self._reads(c.name, usage):
                edits.append((c.span[0], c.span[0], "const "))
            elif not c.pointer and isinstance(given, ArrayType):
                # A 0-d handle stands for this scalar, so the kernel reads it where it lies.
                held = _C_NAMES.get(given.dtype.str[1:], c.type)
                space = "__global " if self.target == "opencl" else ""
                breaks = "\n" * self._plain.count("\n", *c.span)
                edits.append((*c.span, f"{space}const {held}* {c.name}__at{breaks}"))
                edits.append(
                    (self.kernel.body, self.kernel.body, f" {c.type} {c.name} = *{c.name}__at;")
                )
        text = self._plain
        for start, stop, replacement in sorted(edits, reverse=True):
            text = text[:start] + replacement + text[stop:]
        return text

    def _failure_edits(self) -> Iterator[tuple[int, int, str]]:
        """Make each `wb_fail` write its number through a pointer, which comes last."""
        kernel = self.kernel
        changes = [(f.span, f"(*wb__failed = {n})") for n, f in enumerate(kernel.failures, start=1)]
        changes += [(failure.span, "(void)0") for failure in kernel.other_failures]
        if kernel.failures:
            pointer = "__global int* wb__failed" if self.target == "opencl" else "int* wb__failed"
            start, end = kernel.parameter_list
            changes += [
                ((end, end), f", {pointer}") if kernel.parameters else ((start, end), pointer)
            ]
        for span, text in changes:
            yield *span, text + "\n" * self._plain.count("\n", *span)

    def _explain(self, log: str, device: Device, hint: str) -> CompileError:
        found = [match for match in _DIAGNOSTIC.finditer(log) if "error" in match[0]]
        if not found:
            return self.error(f"{device.name} says:\n{log.strip()}{hint}")
        first, *others = list({(m["line"], _message(m)): m for m in found}.values())[:5]
        lines = [_message(first)]
        for match in others:
            lines += [quote(*self.place(int(match["line"]))), _message(match)]
        return self.error("\n".join(lines) + hint, int(first["line"]))


def _message(diagnostic: re.Match[str]) -> str:
    return f"{diagnostic['before'].strip()} {_SPELLING.sub('', diagnostic['after'])}".strip()
