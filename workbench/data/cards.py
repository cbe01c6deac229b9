"""The displays of handles."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from workbench.displays import cards
from workbench.units import format_bytes

if TYPE_CHECKING:
    from workbench.data.handle import Handle


def extents(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, shape)) or "scalar"


def _detail(handle: Handle) -> str:
    return f"{extents(handle.shape)} {handle.dtype} · {format_bytes(handle.nbytes)}"


def handle_card(kind: str, handle: Handle, *more: tuple[str, str]) -> str:
    facts, failure = handle._keeper.condition(handle._store, handle._box)
    parts = cards.facts([*more, *facts]), cards.failure(failure)
    return cards.card(kind, handle.name, _detail(handle), *parts)


def composite_card(name: str, description: str, buffers: Mapping[str, Handle]) -> str:
    rows, failures = [["Buffer", "Contents", "State", "Valid on"]], []
    for key, handle in buffers.items():
        facts, failure = handle._keeper.condition(handle._store, handle._box)
        rows.append([key, _detail(handle), *(dict(facts).get(fact, "") for fact in rows[0][2:])])
        failures.append(failure)
    size = format_bytes(sum(handle.nbytes for handle in buffers.values()))
    parts = cards.table(rows), *map(cards.failure, dict.fromkeys(failures))
    return cards.card("Handle", name, f"{description} · {size}", *parts)
