"""How many threads a `cuda`, `opencl` or `numba-cuda` variant is launched with."""

import functools
import math
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from workbench.devices.launch_limits import Geometry

Rule: TypeAlias = str | int | Sequence[int | str] | None
Sizes: TypeAlias = tuple[int, ...]

_FUNCTIONS = {
    "min": min,
    "max": max,
    "int": int,
    "abs": abs,
    "ceil": math.ceil,
    "floor": math.floor,
}


@functools.lru_cache(maxsize=1024)
def _compile(expression: str) -> CodeType:
    return compile(expression.strip(), "<launch>", "eval")


def _parts(rule: Rule) -> list[Any]:
    return list(rule) if isinstance(rule, tuple | list) else [] if rule is None else [rule]


class _Names(dict[str, Any]):
    def __init__(self, lookup: Callable[[str], Any]) -> None:
        self._lookup = lookup

    def __missing__(self, name: str) -> Any:
        value = self._lookup(name)
        return value.item() if isinstance(value, np.generic) else value  # Which cannot overflow.


class LaunchRules(NamedTuple):
    """Numbers, or expressions over a call's scalars, filled-in names and the source's macros."""

    threads: Rule = None
    block: Rule = None
    shared: Rule = None

    def __bool__(self) -> bool:
        return not (self.threads is None and self.block is None and self.shared is None)

    def overriding(self, base: "LaunchRules") -> "LaunchRules":
        pairs = zip(self, base, strict=True)
        return LaunchRules(*(theirs if ours is None else ours for ours, theirs in pairs))

    def names(self) -> list[str]:
        """Return the names in the expressions, once they are known to be well formed."""
        texts = [part for rule in self for part in _parts(rule) if isinstance(part, str)]
        return sorted({name for text in texts for name in _compile(text).co_names})

    def problem(self, is_known: Callable[[str], bool]) -> str | None:
        """Return what is wrong with an expression, as far as can be told without a call."""
        for setting, rule in self._asdict().items():
            for part in _parts(rule):
                try:
                    names = _compile(part).co_names if isinstance(part, str) else ()
                except SyntaxError:
                    return f"{setting}={part!r} is not an expression."
                for name in names:
                    if name not in _FUNCTIONS and not is_known(name):
                        return (
                            f"{setting}={part!r} uses {name!r}, which is neither a scalar "
                            "parameter, nor a filled-in name such as x_size or x_shape0, nor a "
                            "macro for a number that is the same on every device."
                        )
        return None

    def geometry(
        self,
        lookup: Callable[[str], Any],
        default: Callable[[Sizes], tuple[Sizes, Sizes]],
        shared: int,
    ) -> Geometry:
        """Evaluate the rules. `lookup` gives a name's value, or raises `KeyError`.

        With no rule for threads, `default` is given the block, if any, and returns both.
        """
        if not self:
            threads, block = default(())
            return Geometry(threads, block or None)
        threads = self.sizes("threads", lookup, least=0)
        block = self.sizes("block", lookup, least=1)
        if len(threads) > 3 or len(block) > (len(threads) or 3):
            raise ValueError(
                f"Cannot launch threads={threads} and block={block}. threads has up to three "
                "axes, and block no more than threads."
            )
        if not threads:
            threads, block = default(block)
        padded = block + (1,) * (len(threads) - len(block))
        return Geometry(threads, padded if block else None, shared)

    def sizes(self, setting: str, lookup: Callable[[str], Any], least: int) -> tuple[int, ...]:
        rule, values = getattr(self, setting), []
        for part in _parts(rule):
            try:
                value = (
                    eval(_compile(part), {"__builtins__": _FUNCTIONS}, _Names(lookup))
                    if isinstance(part, str)
                    else part
                )
            except (ArithmeticError, NameError, SyntaxError) as error:
                raise ValueError(f"{setting}={part!r} cannot be evaluated: {error}.") from None
            values += _parts(value)
        if not all(value == int(value) and value >= least for value in values):
            raise ValueError(
                f"{setting}={rule!r} gives {values}, not whole numbers from {least} up."
            )
        return tuple(map(int, values))
