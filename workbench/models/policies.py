"""Scheduling policies. A policy chooses a node and an order, and the engine does the rest."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias


class Option(NamedTuple):
    """What it would mean to run a task on one node. Times are estimates, in seconds."""

    node: str
    # From now until a worker there is free, and until the task's inputs have been computed.
    worker_free: float
    inputs_exist: float
    # Moving the inputs there and making room for them, and changing their layout.
    transfer: float
    conversion: float
    duration: float
    # The bytes of its inputs that are not there.
    missing_bytes: int

    @property
    def finish(self) -> float:
        """The seconds from now until the task would end."""
        # A transfer overlaps the wait for a worker, but it is counted in full: it takes the link
        # from others, and the result will probably have to come back.
        start = max(self.worker_free, self.inputs_exist)
        return start + self.transfer + self.conversion + self.duration


class ReadyTask(NamedTuple):
    """What a policy may know of a task."""

    name: str
    priority: int


class Policy:
    """A scheduler. Subclass it, and give the class or an instance as `scheduler`.

    A policy must depend only on what it is given and on its own state, so that it serves a
    simulation as it does a real run.
    """

    steals = False
    """Whether an idle node takes tasks that wait for another."""

    resident_first = False
    """Whether, among tasks of equal rank, a node first takes those whose data it has."""

    @property
    def calibrates(self) -> bool:
        """Whether a few tasks of each kind bypass `choose`, to be timed on each node.

        A subclass whose own `choose` goes by durations should set this to True.
        """
        return type(self).choose is Policy.choose

    def choose(self, task: ReadyTask, options: Sequence[Option]) -> Option | None:
        """Return one of `options`, or None to leave the task to the first node that is idle."""
        return min(options, key=lambda option: option.finish)

    def rank(self, task: ReadyTask) -> float:
        """Of the tasks that wait for a node, the lowest rank goes first, and then the oldest."""
        return -task.priority


class EarliestFinish(Policy):
    """Choose the node that would finish first, counting its queued work and the transfers."""


class EarliestFinishSorted(Policy):
    """The same, and of equal priorities, run first what needs the least data moved."""

    resident_first = True


class Priorities(Policy):
    """One queue by priority, from which any idle worker takes."""


class Eager(Priorities):
    """One queue in program order, from which any idle worker takes."""


class LocalStealing(Policy):
    """Queue a task where most of its data is, and let idle workers steal."""

    steals = True


POLICIES: dict[str, type[Policy]] = {
    "eager": Eager,
    "prio": Priorities,
    "lws": LocalStealing,
    "dmda": EarliestFinish,
    "dmdas": EarliestFinishSorted,
}
DEFAULT = EarliestFinishSorted
_BUILT_IN = {kind: name for name, kind in POLICIES.items()}

Scheduler: TypeAlias = str | Policy | type[Policy]


def is_built_in(policy: Policy) -> bool:
    """Say whether its rules are the engine's own, so that no task needs Python."""
    return type(policy) in _BUILT_IN


def name_of(policy: Policy) -> str:
    return _BUILT_IN.get(type(policy), type(policy).__name__)


def as_policy(scheduler: Scheduler | None) -> Policy:
    if isinstance(scheduler, str) and scheduler not in POLICIES:
        raise ValueError(f"There is no scheduler {scheduler!r}. Use one of {list(POLICIES)}.")
    given = POLICIES[scheduler] if isinstance(scheduler, str) else scheduler or DEFAULT
    policy = given() if isinstance(given, type) and issubclass(given, Policy) else given
    if not isinstance(policy, Policy):
        raise TypeError(
            f"A scheduler is one of {list(POLICIES)} or a subclass of wb.Policy, not {scheduler!r}."
        )
    return policy
