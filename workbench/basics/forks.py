"""What a forked child needs. It has its parent's locks and objects, but only one of its threads."""

import atexit
import os
import shutil
import tempfile
import threading
from pathlib import Path
from typing import Any

REMEDY = "Start such processes with `multiprocessing.get_context('spawn')` or `'forkserver'`."
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_LONGEST_WAIT_SECONDS = 60


def free_locks(*locks: Any) -> None:
    """In a child, free the locks that other threads held. Anything that is no lock is left."""
    for lock in locks:
        if not isinstance(lock, _LOCKS):
            continue
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()  # type: ignore[union-attr]


def wait_before_forking(lock: Any) -> None:
    """Have a fork wait for this reentrant lock, whose holder's work would be left half done."""

    def release() -> None:
        if lock._is_owned():  # Ctrl-C, or a holder that waits for the fork, may have prevented it.
            lock.release()

    def release_in_child() -> None:
        release()
        free_locks(lock)

    os.register_at_fork(
        before=lambda: lock.acquire(timeout=_LONGEST_WAIT_SECONDS),
        after_in_parent=release,
        after_in_child=release_in_child,
    )


def temporary_folder(prefix: str) -> Path:
    """Return a new folder, which is removed when this process exits and not when a child does."""
    folder, owner = Path(tempfile.mkdtemp(prefix=prefix)), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)

    return folder


# Held for an import that comes late. A child would wait for ever for the rest of the module.
importing = threading.RLock()
wait_before_forking(importing)
