"""The options of a call."""

import numbers
from collections.abc import Iterable
from dataclasses import dataclass, field

from workbench.codelets.launch import LaunchRules
from workbench.execution.tasks.task import Tag, Task

NO_RULES = LaunchRules()


@dataclass(slots=True)
class Options:
    # Several names are joined by commas.
    on: str | None = None
    priority: int = 0
    after: tuple[Task | Tag, ...] = ()
    flops: float = 0.0
    rules: LaunchRules = NO_RULES
    tag: Tag | None = None
    iteration: int | None = None
    label: str | None = None
    # All that narrows the choice of variants and workers, as one key.
    choice: object = field(init=False)

    def __post_init__(self) -> None:
        if self.label is not None and not isinstance(self.label, str):
            raise TypeError(f"label= is the label of a variant, not {self.label!r}.")
        self.choice = self.on if self.label is None else (self.on, self.label)
        if type(self.priority) is not int or self.priority.bit_length() > 63:
            self.priority = _integer("priority= is", self.priority)
        if not isinstance(self.flops, (float, int, numbers.Real)):
            raise TypeError(f"flops= is a number, not {self.flops!r}.")
        if self.tag is not None:
            self.tag = as_tag(self.tag)
        if self.iteration is not None:
            self.iteration = _integer("iteration= is", self.iteration)

    def following(self, tasks: Iterable[Task]) -> "Options":
        """Return them with more tasks in `after`. `dataclasses.replace` is much slower."""
        after = (*self.after, *tasks)
        return Options(
            self.on,
            self.priority,
            after,
            self.flops,
            self.rules,
            self.tag,
            self.iteration,
            self.label,
        )


def _integer(what: str, value: object) -> int:
    if not isinstance(value, (int, numbers.Integral)) or abs(int(value)) >= 2**63:
        raise TypeError(f"{what} a 64-bit integer, not {value!r}.")
    return int(value)


def as_place(on: object) -> str | None:
    if on is None or isinstance(on, str):
        return on
    names = list(on) if isinstance(on, Iterable) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f"on= is a name such as 'cpu' or 'cuda:0', or a list of them, not {on!r}.")
    return ",".join(dict.fromkeys(names))


def as_tag(tag: object) -> Tag:
    return tag if isinstance(tag, str) else _integer("tag= is a string or", tag)


def as_tasks(after: object) -> tuple[Task | Tag, ...]:
    given = tuple(after) if isinstance(after, Iterable) and not isinstance(after, str) else (after,)
    if not all(isinstance(item, Task | str | numbers.Integral) for item in given):
        raise TypeError(
            f"after= takes a task that a call returned, a tag, or a list of them, not {after!r}."
        )
    return tuple(item if isinstance(item, Task) else as_tag(item) for item in given)
