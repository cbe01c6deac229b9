"""StarPU's `tasks.rec`, which docs/starpu.md describes."""

from workbench.formats.tasks_rec_reader import read
from workbench.formats.tasks_rec_writer import write

__all__ = ["read", "write"]
