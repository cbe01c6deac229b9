"""What overrides the scheduler in a simulation. Tasks are named by their ids."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Prefetch:
    """Fetch access number `buffer` of `task` to `node`, once the tasks `after` have ended."""

    task: int
    buffer: int
    node: int
    after: tuple[int, ...]


@dataclass
class Directives:
    priorities: dict[int, int] = field(default_factory=dict)
    # The workers that may run a task, by their numbers in `worker_numbers`.
    workers: dict[int, tuple[int, ...]] = field(default_factory=dict)
    # Its turn on its worker, from 1. That worker is given here, or else is fixed otherwise.
    turns: dict[int, int] = field(default_factory=dict)
    # More edges, each as the task before and the one after.
    edges: list[tuple[int, int]] = field(default_factory=list)
    prefetches: list[Prefetch] = field(default_factory=list)
