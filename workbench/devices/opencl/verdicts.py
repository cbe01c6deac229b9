"""Reading back whether an OpenCL kernel has failed its task."""

from typing import Any

import numpy as np
import pyopencl as cl

from workbench.devices.base import Fence
from workbench.devices.verdicts import Verdict


class Judged:
    """The `buffer` that a kernel writes its verdict to, and then the fence of that kernel."""

    def __init__(self, context: Any, verdict: Verdict) -> None:
        self._verdict, self._number = verdict, np.zeros(1, np.int32)
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        self.buffer = cl.Buffer(context, flags, hostbuf=self._number)

    def follow(self, kernel: Fence, queue: Any) -> Fence:
        self._kernel = kernel
        self._read = cl.enqueue_copy(queue, self._number, self.buffer, is_blocking=False)
        queue.flush()
        return self

    def poll(self) -> tuple[int, int] | None:
        times = self._kernel.poll()
        if times is None or self._read.command_execution_status > 0:
            return None
        self._read.wait()  # It has ended, but this raises if it failed.
        self._verdict.judge(int(self._number[0]))
        return times
