"""Scheduling policies. A policy chooses a node and an order, and the core does the rest."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeAlias

_DOUBTFUL_SLOWDOWN, _MOST_RELUCTANCE = 10, 4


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


class ReadyTask(Protocol):
    """What a policy may know of a task."""

    @property
    def name(self) -> str: ...

    @property
    def priority(self) -> int: ...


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
        best = min(options, key=_own_time)
        return min(options, key=lambda option: option.finish + _reluctance(option, best))

    def rank(self, task: ReadyTask) -> float:
        """Of the tasks that wait for a node, the lowest rank goes first, and then the oldest."""
        return -task.priority


def _own_time(option: Option) -> float:
    return option.transfer + option.conversion + option.duration


def _reluctance(option: Option, best: Option) -> float:
    """Return how much earlier a node must finish a task that another would do with less effort."""
    if option.duration <= best.duration:
        return 0.0
    # Taking the data away and bringing it back would keep the better node busier than the task.
    if 2 * (option.transfer - best.transfer) > best.duration:
        return float("inf")
    # On a node that is r times slower, a task saves 1/r of its time, and yet all of that time may
    # hold up its successors.
    slowdown = option.duration / max(best.duration, 1e-9)
    return option.duration * min((slowdown - 1) / _DOUBTFUL_SLOWDOWN, _MOST_RELUCTANCE)


class EarliestFinish(Policy):
    """Choose the node that would finish first, counting its queued work and the transfers."""


class EarliestFinishSorted(Policy):
    """The same, and of equal priorities, run first what needs the least data moved."""

    resident_first = True


class Priorities(Policy):
    """One queue by priority, from which any idle worker takes."""

    def choose(self, task: ReadyTask, options: Sequence[Option]) -> Option | None:
        return None


class Eager(Priorities):
    """One queue in program order, from which any idle worker takes."""

    def rank(self, task: ReadyTask) -> float:
        return 0


class LocalStealing(Policy):
    """Queue a task where most of its data is, and let idle workers steal."""

    steals = True

    def choose(self, task: ReadyTask, options: Sequence[Option]) -> Option | None:
        return min(options, key=lambda option: (option.missing_bytes, option.worker_free))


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
    """Say whether the engine knows the policy too, so that CPU tasks need not come to the core."""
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
