"""Searching the blocks and macros of a codelet's variants for the fastest that is right."""

import contextlib
import itertools
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

from workbench.basics.meters import open_meter
from workbench.basics.units import format_seconds, plural
from workbench.codelets.c.macros import is_mentioned
from workbench.codelets.c.variant import CVariant
from workbench.codelets.calling.arguments import Arguments
from workbench.codelets.calling.caller import Caller
from workbench.codelets.calling.launchers import suits_any_block
from workbench.codelets.calling.tuned import place_of
from workbench.codelets.compiled.numba_cuda import NumbaCudaVariant
from workbench.codelets.parallel.translated import Translated
from workbench.codelets.tools.checking import check_tolerances, debugging_twin
from workbench.codelets.tools.differences import differences
from workbench.codelets.tools.trials import UNTIMED, Inputs, Trial, idle_executor, trials
from workbench.codelets.tools.tuning_report import Search, Tuning
from workbench.codelets.variant import Variant
from workbench.devices.faults import fault_of
from workbench.errors import CompileError, NoWorkerError, TaskError
from workbench.execution.executor import Executor
from workbench.execution.runtimes import open_runtimes
from workbench.models.descriptions import EMULATED
from workbench.models.tunings import Setting

_Block = tuple[int | str, ...]
_Written = CVariant | NumbaCudaVariant
_UNTUNED = Setting()
# By the number of axes.
_USUAL_BLOCKS: dict[int, list[_Block]] = {
    1: [(32,), (64,), (128,), (256,), (512,), (1024,)],
    2: [(32, 2), (32, 4), (32, 8), (32, 16), (64, 2), (64, 4), (128, 1), (128, 4), (256, 1)],
    3: [(32, 2, 2), (32, 4, 2), (32, 4, 4), (32, 8, 1), (64, 2, 2), (64, 4, 1), (128, 1, 1)],
}
# A setting gets another run while it is within the next of these of the fastest, or while its
# runs have been too brief to outweigh the noise.
_LAGS, _BRIEF_SECONDS = (3.0, 1.5, 0, 0, 0, 0), 5e-3
# The leaders then take turns with the untuned variant, so that a slow moment hits them alike.
_FINALISTS, _FINAL_LAG, _ROUNDS, _FINAL_SECONDS = 4, 1.5, 7, 1.0


def tune(
    caller: Caller,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    block: object,
    defines: Mapping[str, object] | None,
    on: str | None,
    tolerances: tuple[float | None, float | None],
) -> Tuning:
    check_tolerances(*tolerances)
    blocks, macros = _blocks(block), _macros(defines or {})
    executor = idle_executor("tune")
    wanted = _tunable(caller, blocks, macros, on, executor)
    inputs, searchers, refusals = Inputs(caller, args, kwargs, executor), [], []
    for trial in wanted:
        try:
            searchers.append(_Searcher(trial, inputs, executor, blocks, macros))
        except (TypeError, NoWorkerError) as error:  # It may be a variant for other dtypes.
            refusals.append(error)
    if not searchers:
        raise refusals[0]
    total, meter = sum(len(each.settings) for each in searchers), open_meter()
    done = 0

    def show(words: str, more: int) -> None:
        nonlocal done
        done += more
        if meter:
            meter.show(f"Tuning {caller.name}: {done} of {total} done, {words}", done / total)

    ending = f"Stopped tuning {caller.name}."
    try:
        with debugging_twin(executor) as twin:
            searches = tuple(each.run(twin, tolerances, show) for each in searchers)
        ending = f"Tried {plural(total, 'setting')}."
    finally:
        if meter:
            meter.close(ending)
    for searcher, search in zip(searchers, searches, strict=True):
        executor.tunings.save(searcher.place._replace(setting=search._chosen))
    for runtime in open_runtimes[:]:
        runtime._executor.forget_plans()
    return Tuning(caller.name, searches)


class _Searcher:
    """For one variant on one make of device."""

    def __init__(
        self,
        trial: Trial,
        inputs: Inputs,
        executor: Executor,
        blocks: Sequence[_Block],
        macros: Mapping[str, Sequence[str]],
    ) -> None:
        self.trial, self.inputs, self.executor = trial, inputs, executor
        with _as_the_reference():
            recipe, values = inputs.recipe(self._with(_UNTUNED), executor)
        ((node, launcher),) = recipe.launchers.items()
        self._device, variant = executor.device_at(node), trial.variant
        self.place = place_of(
            Arguments(recipe.plan, values), node, variant.for_types(recipe.plan.usage)
        )
        own = {name: values for name, values in macros.items() if _has_macro(variant, name)}
        if not (blocks or own):
            axes = [len(step.geometry.threads) for step in getattr(launcher, "steps", ())]
            if isinstance(variant, _Written):
                axes = [atom.args[0] + 1 for atom in variant.trace.ids]
            blocks = _USUAL_BLOCKS[max(axes, default=1)]
        self.settings = [
            Setting(block, tuple(zip(own, chosen, strict=True)))
            for chosen in itertools.product(*own.values())
            for block in blocks or [()]
        ]

    def _with(self, setting: Setting) -> Trial:
        return Trial(self.trial.variant, self.trial.on, setting)

    def run(
        self,
        twin: Executor,
        tolerances: tuple[float | None, float | None],
        show: Callable[[str, int], None],
    ) -> Search:
        # A translation keeps within its arrays whatever its block is.
        is_unguarded = self.trial.is_remote or isinstance(self.trial.variant, Translated)
        checker = self.executor if is_unguarded else twin
        seconds, rejected = dict[Setting, float](), dict[Setting, str]()
        runs: dict[Setting, list[float]] = {}

        def time(setting: Setting) -> float:
            own = runs.setdefault(setting, [])
            own.append(self.inputs.time(self._with(setting), self.executor))
            # Not the least, since a run is cut short where it seems to overlap the one before.
            seconds[setting] = statistics.median(own)
            return own[-1]

        def sample(setting: Setting) -> None:
            spent = time(setting)
            for lag in _LAGS:
                if spent < _BRIEF_SECONDS or seconds[setting] <= lag * min(seconds.values()):
                    spent += time(setting)

        show(f"now the untuned {self.trial.name}", 0)
        with _as_the_reference():
            reference = self.inputs.results(self._with(_UNTUNED), checker)
            sample(_UNTUNED)
        for at, setting in enumerate(self.settings):
            show(f"{format_seconds(min(seconds.values()))} at best, now {setting}", min(at, 1))
            try:
                results = self.inputs.results(self._with(setting), checker)
                if found := differences(reference, results, *tolerances)[0]:
                    rejected[setting] = f"Its results differ in {found[0]}"
                else:
                    sample(setting)
            except (TaskError, CompileError, TypeError, ValueError) as error:
                if fault := fault_of(self._device):
                    fault.add_note(f"It happened while trying {setting}. Leave that out.")
                    raise fault from error
                seconds.pop(setting, None)
                rejected[setting] = _gist(error)
        show("now comparing the fastest", 1)
        ranked = sorted(seconds.keys() - {_UNTUNED}, key=seconds.__getitem__)[:_FINALISTS]
        finalists = [s for s in ranked if seconds[s] <= _FINAL_LAG * seconds[ranked[0]]]
        spent = 0.0
        for _ in range(_ROUNDS if finalists else 0):
            if spent < _FINAL_SECONDS:
                spent += sum(map(time, [_UNTUNED, *finalists]))
        return Search.of(self.trial.name, seconds.pop(_UNTUNED), seconds, rejected)


@contextlib.contextmanager
def _as_the_reference() -> Iterator[None]:
    try:
        yield
    except (TaskError, CompileError, ValueError) as error:
        error.add_note("Settings are compared with the variant as it is defined, so that must run.")
        raise


def _gist(error: BaseException) -> str:
    """Leave out which codelet, variant and device it is, which all settings share."""
    if isinstance(error, TaskError):
        return f"It fails: {error.__cause__ or error}"
    if isinstance(error, CompileError):
        return f"It does not compile: {str(error).partition(' cannot be used. ')[2] or error}"
    return f"It cannot be launched: {re.sub('^.* cannot launch .*?[.] ', '', str(error))}"


def _has_macro(variant: Variant, name: str) -> bool:
    return isinstance(variant, CVariant) and is_mentioned(name, variant.text)


def _tunable(
    caller: Caller,
    blocks: Sequence[_Block],
    macros: Mapping[str, object],
    on: str | None,
    executor: Executor,
) -> list[Trial]:
    """Return each variant that has something to tune, on each make of device."""

    def has_settings(variant: Variant) -> bool:
        if blocks or any(_has_macro(variant, name) for name in macros):
            return True
        return not macros and (not isinstance(variant, _Written) or suits_any_block(variant))

    nothing = f"{caller.name} has nothing to tune"
    every = trials(caller.variants, executor.machine, on)
    found = [t for t in every if isinstance(t.variant, _Written | Translated)]
    found = [t for t in found if t.variant.kind != "cpu"]
    if not found:
        raise ValueError(
            f"{nothing}. Blocks and macros belong to cuda, opencl and numba-cuda variants, and "
            "blocks also to loops over `wb.parallel`."
        )
    for name in macros:
        if not any(_has_macro(trial.variant, name) for trial in found):
            raise ValueError(
                f"defines= has {name!r}, but no cuda or opencl variant of {caller.name} uses a "
                "macro of that name."
            )
    if not (found := [trial for trial in found if has_settings(trial.variant)]):
        raise ValueError(
            f"{nothing} by default, since its threads may depend on their block. Give the values "
            "to try, as in `block=[64, 128]` or `defines={'TILE': [8, 16]}`."
        )
    if not any(trial.on for trial in found):
        kinds = " or ".join(dict.fromkeys(trial.variant.kind for trial in found))
        workers = ", ".join(worker.name for worker in executor.log.workers)
        raise NoWorkerError(
            f"{nothing}{f' on {on!r}' if on else ' here'}. It needs a device for {kinds}, and the "
            f"runtime's workers are: {workers}.{f' {UNTIMED}' * (EMULATED in workers)}"
        )
    return [trial for trial in found if trial.on]


def _blocks(given: object) -> list[_Block]:
    is_one = isinstance(given, tuple) and any(isinstance(part, str) for part in given)
    found: list[_Block] = []
    for each in [] if given is None else _choices("block=", [given] if is_one else given):
        is_several = isinstance(each, Iterable) and not isinstance(each, str)
        parts: list[Any] = list(each) if is_several else [each]
        sizes = [n for n in parts if not isinstance(n, str)]
        if not (0 < len(parts) <= 3 and all(isinstance(n, Integral) and int(n) > 0 for n in sizes)):
            raise ValueError(
                f"block= is a list of blocks, such as [64, 128] or [(32, 4), (32, 8)], and "
                f"{each!r} is none."
            )
        found.append(tuple(n if isinstance(n, str) else int(n) for n in parts))
    return list(dict.fromkeys(found))


def _macros(given: Mapping[str, object]) -> dict[str, list[str]]:
    """Return the values of each as C text."""
    if not isinstance(given, Mapping) or not all(str(name).isidentifier() for name in given):
        raise TypeError(f"defines= is like {{'TILE': [8, 16, 32]}}, not {given!r}.")
    found = {}
    for name, values in given.items():
        texts = [{"True": "1", "False": "0"}.get(str(v), str(v)) for v in _choices(name, values)]
        if bad := [text for text in texts if "\n" in text or text == "None"]:
            raise ValueError(f"A value of {name} is a number or one line of C, not {bad[0]!r}.")
        found[name] = list(dict.fromkeys(texts))
    return found


def _choices(what: str, given: object) -> list[Any]:
    found = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not found:
        raise ValueError(f"{what} has no values to try. Give one or more, or leave it out.")
    return found
