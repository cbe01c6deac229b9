"""How things show themselves. The interface is above them all, and reaches them only here."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol


class Interface(Protocol):
    def card(self, thing: Any, /) -> str: ...

    def chart(self, report: Any, /) -> str: ...

    def player(self, run: Any, panels: str | Sequence[str] | None, /) -> Any: ...

    def comparison(self, runs: Any, figures: Any, /) -> Any: ...

    def write_page(self, trace: Any, path: Path, /) -> None: ...


ui: Interface = NotImplemented
"""`workbench/__init__.py` sets this."""


class HasCard:
    __slots__ = ()

    def _repr_html_(self) -> str | None:
        # Cards read what other threads change, with no lock. With None, IPython shows `repr`.
        try:
            return ui.card(self)
        except Exception:
            return None
