"""Keeps the performance models and the tuned settings for later processes."""

import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from workbench.execution.shared_file import SharedFile
from workbench.models.knowledge import Knowledge, NewerFormatError
from workbench.models.models import Models
from workbench.models.tunings import Tuned, Tunings

_NO_GUARD = nullcontext()
# By the path of its file, what only this process knows.
_unsaved: dict[Path, Tunings] = {}


class ModelStore(SharedFile[Knowledge]):
    kind, name = Knowledge, "models.json"
    title, remedy = "performance models", "They will be measured again as tasks run."
    _is_behind = False

    def load(self) -> Models:
        return Models(self.read())

    def save(self, models: Models, guard: AbstractContextManager[object] = _NO_GUARD) -> None:
        """Add what `models` has learned to the file. After a failure, the next call tries again."""
        with guard:
            if not (models.has_news() or self._is_behind):
                return
        with suppress(OSError, NewerFormatError), self._changing() as stored:
            with guard:  # Calls need it, and must not wait for the disk.
                merged, self._is_behind = models.merged_into(stored), True
                models.mark_saved()
            self._write(merged.trimmed())
            self._is_behind = False


class TuningStore(SharedFile[Tunings]):
    kind, name = Tunings, "tunings.json"
    title, remedy = "tuned settings", "Kernels run untuned until you call `tune` again."

    def load(self) -> Tunings:
        return self.read().adding(*_unsaved.get(self.path, Tunings()).entries)

    def of(self, variants: Mapping[int, str]) -> dict[int, list[Tuned]]:
        """Return the entries for the key of each node's variant, where there are any."""
        entries = self.load().entries if variants else ()
        found = {n: [e for e in entries if e.variant == key] for n, key in variants.items()}
        return {node: own for node, own in found.items() if own}

    def save(self, tuned: Tuned) -> None:
        try:
            if not tuned.variant.startswith("~"):
                with self._changing() as stored:
                    self._write(stored.adding(tuned))
                _unsaved[self.path] = _unsaved.get(self.path, Tunings()).without(tuned)
                return
        except (OSError, NewerFormatError) as error:
            warnings.warn(
                f"The tuned setting will end with this process, since {self.path} cannot be "
                f"written: {error}. Set WORKBENCH_MODELS_DIR to another folder.",
                RuntimeWarning,
                stacklevel=4,
            )
        _unsaved[self.path] = _unsaved.get(self.path, Tunings()).adding(tuned)
