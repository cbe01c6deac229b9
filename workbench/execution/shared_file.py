"""A JSON file in the models' folder, which any number of processes share."""

import fcntl
import json
import os
import time
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Generic, Protocol, Self, TypeVar

from workbench.basics.files import cache_folder, replacing
from workbench.models.knowledge import NewerFormatError

_LOCK_WAIT_SECONDS = 2.0
_LOCK_POLL_SECONDS = 0.005


class Contents(Protocol):
    """A snapshot that nothing changes. With no arguments it is empty."""

    def to_data(self) -> object: ...

    @classmethod
    def from_data(cls, data: object) -> Self: ...


T = TypeVar("T", bound=Contents)


class SharedFile(Generic[T]):
    """It is only a cache, so no trouble with it stops a computation."""

    kind: type[T]
    name: str
    # For warnings: what it holds, and what follows from its loss.
    title: str
    remedy: str
    # What any runtime last read or wrote. It goes by content, since times and inodes can repeat.
    _latest: tuple[bytes, T] | None = None

    def __init__(self) -> None:
        chosen = os.environ.get("WORKBENCH_MODELS_DIR")
        # A notebook may change its directory while the runtime is open.
        folder = (Path(chosen) if chosen else cache_folder() / "models").absolute()
        self.path = folder / self.name

    def read(self) -> T:
        try:
            return self._read()
        except NewerFormatError as error:
            _warn(
                f"The {self.title} in {self.path} are from a newer release: {error}. What "
                "this one learns will not be kept. Upgrade codelet-workbench, or set "
                "WORKBENCH_MODELS_DIR to another folder."
            )
        except ValueError:
            # Another process may be replacing it with a sound one, so look again under the lock.
            with suppress(OSError, NewerFormatError), self._changing() as contents:
                return contents
        except OSError:
            pass
        return self.kind()

    def _read(self) -> T:
        try:
            content = self.path.read_bytes()
        except FileNotFoundError:
            return self.kind()
        latest = type(self)._latest
        if not latest or content != latest[0]:
            try:
                latest = type(self)._latest = content, self.kind.from_data(json.loads(content))
            except RecursionError:
                raise ValueError("it is nested too deeply") from None
        return latest[1]

    def _write(self, contents: T) -> None:
        content = json.dumps(contents.to_data(), separators=(",", ":")).encode()
        with replacing(self.path) as file:
            file.write(content)
        type(self)._latest = content, contents

    def _read_or_set_aside(self) -> T:
        try:
            return self._read()
        except NewerFormatError:
            raise
        except ValueError as error:
            aside = self.path.with_name(f"{self.path.name}.damaged-{uuid.uuid4().hex[:8]}")
            self.path.rename(aside)
            _warn(
                f"The {self.title} in {self.path} are damaged: {error}. {self.remedy} The file "
                f"is now {aside.name}, which you can delete."
            )
            return self.kind()

    @contextmanager
    def _changing(self) -> Iterator[T]:
        """Yield what it holds, and keep others from writing. Raise `OSError` if that takes long."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # The file itself cannot carry the lock, since each save replaces it.
        with self.path.with_suffix(".lock").open("ab") as lock:
            deadline = time.monotonic() + _LOCK_WAIT_SECONDS
            while True:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(_LOCK_POLL_SECONDS)
            try:
                yield self._read_or_set_aside()
            finally:
                # Closing would not unlock it if another thread has forked meanwhile.
                fcntl.flock(lock, fcntl.LOCK_UN)


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=4)
