"""The snapshot of a kernel together with the constants among its arguments."""

from collections.abc import Mapping
from typing import Any

from workbench.codelets.python.snapshot import Snapshot


class Specialised(Snapshot):
    """It has them as globals, so a function that was passed is a helper like any other."""

    def __init__(
        self, constants: Mapping[str, object], function: Any, *, for_numba: bool, earlier: Snapshot
    ) -> None:
        super().__init__(function, for_numba=for_numba, earlier=earlier)
        for name in constants:
            self._note(constants, name, self.globals, name, (), earlier)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """No import would give it back."""
        return object.__reduce_ex__(self, protocol)
