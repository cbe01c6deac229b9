"""One BLAS thread per task, since the workers already fill the cores.

Usually the setting is the whole process's. It is then in force only while tasks that may call BLAS
are pending, and the notebook's own NumPy has all its threads back afterwards.
"""

import sys
import threading
from typing import Any

from threadpoolctl import ThreadpoolController

from workbench.execution.engines import Engine


def _set_threads(library: Any, threads: int) -> None:
    # threadpoolctl's public setter obeys only the first thread that used it, and ours is lifted by
    # another thread than the one that imposed it.
    getattr(library, "_real_set_num_threads", library.set_num_threads)(threads)


def _is_per_thread(library: Any) -> bool:
    return library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp"


def _is_busy(engine: Engine) -> bool:
    return bool(engine.state.pending and not engine.state.closed)


class _Limit:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.engines: set[Engine] = set()
        self._originals: dict[str, tuple[Any, int]] = {}
        self._found: list[Any] = []
        self._modules = 0

    def _libraries(self) -> list[Any]:
        with self._lock:
            if self._modules != len(sys.modules):  # An import may have loaded another BLAS.
                self._modules = len(sys.modules)
                self._found = ThreadpoolController().select(user_api="blas").lib_controllers
            return self._found

    def confine_this_thread(self) -> None:
        """Limit a worker for good, in the libraries whose setting is each thread's own."""
        for library in filter(_is_per_thread, self._libraries()):
            _set_threads(library, 1)

    def impose(self, engine: Engine) -> None:
        if engine in self.engines and self._modules == len(sys.modules):
            return
        with self._lock:
            self.engines.add(engine)
            for library in self._libraries():
                if not _is_per_thread(library):
                    self._originals.setdefault(library.filepath, (library, library.num_threads))
                    _set_threads(library, 1)
        engine.poke()

    def lift_if_idle(self, engine: Engine) -> None:
        with self._lock:
            if _is_busy(engine):
                return
            imposed = engine in self.engines
            self.engines.discard(engine)
            # Until now, `impose` did nothing for a task that another thread has just submitted.
            if imposed and _is_busy(engine):
                self.engines.add(engine)
            while self._originals and not self.engines:
                _set_threads(*self._originals.popitem()[1])


limit = _Limit()
