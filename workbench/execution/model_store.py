"""Keeps the performance models in a file that any number of processes share."""

import fcntl
import json
import os
import time
import uuid
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from workbench.basics.files import cache_folder, replacing
from workbench.models.knowledge import Knowledge, NewerFormatError
from workbench.models.models import Models

_LOCK_WAIT_SECONDS = 2.0
_LOCK_POLL_SECONDS = 0.005
_NO_GUARD = nullcontext()


class ModelStore:
    """The models' file. Models are only a cache, so no trouble with it stops a computation."""

    # What any runtime last read or wrote. It goes by content, since times and inodes can repeat.
    _latest: tuple[bytes | None, Knowledge] = None, Knowledge()

    def __init__(self) -> None:
        chosen = os.environ.get("WORKBENCH_MODELS_DIR")
        # A notebook may change its directory while the runtime is open.
        folder = (Path(chosen) if chosen else cache_folder() / "models").absolute()
        self.path = folder / "models.json"

    def load(self) -> Models:
        try:
            return Models(self._read())
        except NewerFormatError as error:
            _warn(
                f"The performance models in {self.path} are from a newer release: {error}. What "
                "this one learns will not be kept. Upgrade codelet-workbench, or set "
                "WORKBENCH_MODELS_DIR to another folder."
            )
        except ValueError:
            # Another process may be replacing it with a sound one, so look again under the lock.
            with suppress(OSError, NewerFormatError), self._locked():
                return Models(self._read_or_set_aside())
        except OSError:
            pass
        return Models()

    def save(self, models: Models, guard: AbstractContextManager[object] = _NO_GUARD) -> None:
        """Add what `models` has learned to the file. After a failure, the next call tries again."""
        with guard:
            if not models.has_news():
                return
        with suppress(OSError, NewerFormatError), self._locked(), guard:
            merged = models.merged_into(self._read_or_set_aside()).trimmed()
            content = json.dumps(merged.to_data(), separators=(",", ":")).encode()
            with replacing(self.path) as file:
                file.write(content)
            ModelStore._latest = content, merged
            models.mark_saved()

    def _read(self) -> Knowledge:
        try:
            content = self.path.read_bytes()
        except FileNotFoundError:
            return Knowledge()
        known, knowledge = ModelStore._latest
        if content != known:
            knowledge = _parse(content)
            ModelStore._latest = content, knowledge
        return knowledge

    def _read_or_set_aside(self) -> Knowledge:
        try:
            return self._read()
        except NewerFormatError:
            raise
        except ValueError as error:
            aside = self.path.with_name(f"{self.path.name}.damaged-{uuid.uuid4().hex[:8]}")
            self.path.rename(aside)
            _warn(
                f"The performance models in {self.path} are damaged: {error}. They will be "
                f"measured again as tasks run. The file is now {aside.name}, which you can delete."
            )
            return Knowledge()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # The models' own file cannot carry the lock, since each save replaces it.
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
                yield
            finally:
                # Closing would not unlock it if another thread has forked meanwhile.
                fcntl.flock(lock, fcntl.LOCK_UN)


def _parse(content: bytes) -> Knowledge:
    try:
        return Knowledge.from_data(json.loads(content))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=3)
