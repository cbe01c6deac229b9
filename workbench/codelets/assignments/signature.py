"""What tells one kernel that assigns from another."""

from typing import NamedTuple

from workbench.engine.loops.assignment import Reach


class Signature(NamedTuple):
    """What a kernel must know beforehand. A saved run has this in place of its source."""

    ndim: int
    itemsize: int
    sources: int
    source_ndim: int
    # The words of its constant.
    words: int
    # The kind and size of the sources' dtype and the target's, such as "f8", if they differ.
    cast_from: str = ""
    cast_to: str = ""

    @property
    def arrays(self) -> list[str]:
        return ["target", *(f"source{index}" for index in range(self.sources))]

    @property
    def scalars(self) -> list[str]:
        reaches = (f"{name}{axis}" for axis in range(self.ndim) for name in Reach.FIELDS)
        return ["boundary", *reaches, *(f"value{index}" for index in range(self.words))]
