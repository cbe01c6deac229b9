"""The `cuda` and `opencl` variants that a kernel with parallel loops is translated to."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from workbench.codelets.calling.argument_types import ArrayType, Facts, Usage
from workbench.codelets.parallel import tree
from workbench.codelets.parallel.device import c_code
from workbench.codelets.parallel.device.lanes import LANES
from workbench.codelets.parallel.device.stages import BLOCK, Stage, Stages
from workbench.codelets.parallel.tree import Program, Untranslatable
from workbench.codelets.parallel.variant import ParallelVariant
from workbench.codelets.variant import Variant
from workbench.devices.base import BuildError, Device, Kernel
from workbench.devices.verdicts import Verdict, line_of
from workbench.errors import CompileError
from workbench.models.footprints import short_hash

_TARGETS = ("cuda", "opencl")


@dataclass(frozen=True)
class Built:
    kernel: Kernel
    inputs: Sequence[c_code.Input]


class Translated(Variant):
    """With a `usage` it is ready for the calls of one plan, and otherwise it only stands for it."""

    def __init__(
        self, origin: ParallelVariant, target: str, usage: Usage | None, checked: bool
    ) -> None:
        super().__init__(target, origin.name, (), origin.filename, origin.line, origin.label)
        self.origin, self.usage, self.text = origin, usage, origin.source
        # It is the source that is checked. Calls would stay slow until each device had had a task.
        self.verification = origin.verification
        self.problem: Untranslatable | None = None
        self.parameters, self.layouts = origin.parameters, origin.layouts
        if usage:
            try:
                if isinstance(program := origin.program(usage, checked), Untranslatable):
                    raise program
                self._prepare(program, usage)
            except Untranslatable as problem:
                self.problem = problem.with_traceback(None)

    def _prepare(self, program: Program, usage: Usage) -> None:
        self.program, self.known = program, self.origin.facts_in(usage)
        self.stages = self.stages_for(None)
        dtypes = dict(program.scalars.values())
        self.parameters = [
            replace(p, dtype=dtypes[p.name]) if p.name in dtypes else p for p in self.parameters
        ]
        failures = program.failures
        self.verdict = Verdict(
            tuple((each.message, at + 1) for at, each in enumerate(failures)),
            tuple(each.kind for each in failures),
        )
        # As a `cupy` variant that yields, it then ends on the host.
        self.yields = any(isinstance(each, tree.Fail) for each in tree.statements(program.body))

    def stages_for(self, device: Device | None) -> Stages:
        warps = warps_in_block(device) if device else 0
        make = partial(Stages, self.program, warps=warps)
        stages: Stages = self.origin.kept(("stages", self.program, warps), make)
        return stages

    def sources(self, stages: Stages) -> dict[Stage, tuple[str, c_code.Kernel]]:
        def write(stage: Stage) -> tuple[str, c_code.Kernel]:
            writer = c_code.Writer(self.target, stages, self.known)
            return writer.source([kernel := writer.kernel(stage, "wb_kernel")]), kernel

        found: dict[Stage, tuple[str, c_code.Kernel]] = self.origin.kept(
            ("sources", self.target, self.known, stages),
            lambda: {each: write(each) for each in stages.all},
        )
        return found

    @property
    def title(self) -> str:
        return f"translated {super().title}"

    @cached_property
    def key(self) -> str:
        return f"{self.origin.key}-{self.target}"

    @cached_property
    def tuning_key(self) -> str:
        """Any block is safe, so one outlasts a change in the value of a global."""
        texts = [each.text for each in self.origin.snapshot.family.values()]
        return short_hash(self.target, self.name, texts) if all(texts) else self.key

    def facts(self, usage: Usage, values: Mapping[str, Any]) -> Facts | None:
        return self.origin.facts(usage, values)

    def evidently_keeps(self, name: str, mode: Any) -> bool:
        return self.origin.evidently_keeps(name, mode)

    def mismatch(self, usage: Usage) -> str | None:
        return self.origin.mismatch(usage)

    def lack(self, device: Device | None) -> str | None:
        if self.problem:
            return self.origin.explained(self.problem)
        sources = self.sources(self.stages).values() if device and not device.doubles else ()
        if device and any(re.search(r"\bdouble|\d\.\d+\b", text) for text, _ in sources):
            return f"{device.name} has no double precision, which it uses."
        return None

    def listing(self) -> str:
        try:
            return self.origin.listing(self.target)
        except Untranslatable as problem:
            advice = " Call it once, so that the types are known." * self.origin.is_guess(problem)
            raise CompileError(self.origin.explained(problem) + advice) from None

    def takes_strides(self, name: str, usage: Usage) -> bool:
        given = usage.types[name]
        return isinstance(given, ArrayType) and given.ndim > 1 and name not in self.layouts

    def compile(self, device: Device, usage: Usage) -> dict[Stage, Built]:
        try:
            return {
                stage: Built(device.compile(source, kernel.name), kernel.inputs)
                for stage, (source, kernel) in self.sources(self.stages_for(device)).items()
            }
        except BuildError as error:
            raise self.error(
                f"{device.name} says:\n{str(error).strip()}\nWrite that variant by hand, "
                "or call it with on='cpu'."
            ) from None

    def find_line(self, error: BaseException) -> tuple[str, int]:
        number = line_of(error)
        return self.program.failures[number - 1].place if number else (self.filename, self.line)


def warps_in_block(device: Device) -> int:
    """OpenCL's threads can meet only as a whole group, and a processor has no warps."""
    if not getattr(device, "is_gpu", not device.cores):
        return 0
    return BLOCK // LANES if device.kind.endswith("cuda") else 1


def with_translations(
    variants: Sequence[Variant], usage: Usage | None = None, checked: bool = False
) -> list[Variant]:
    """Return the variants, after the translations that no written one takes the place of."""
    written = [each for each in variants if not isinstance(each, Translated)]
    taken = {(each.kind, each.label) for each in written}
    found: list[Variant] = [
        Translated(each.origin, each.target, usage, checked)
        for each in variants
        if isinstance(each, Translated)
    ]
    for each in written:
        if isinstance(each, ParallelVariant) and each.is_parallel:
            wanted = [target for target in _TARGETS if (target, each.label) not in taken]
            found += [Translated(each, target, usage, checked) for target in wanted]
    return [*found, *written]
