"""Keeping a copy while it is in use."""

from __future__ import annotations

from workbench.engine.language.primitives import ensure, free
from workbench.engine.records import Copy, Engine
from workbench.engine.tasks.states import pump_later


def pin(copy: Copy) -> None:
    if copy.is_home:
        return
    if not copy.pins and not copy.is_stray:
        copy.node.idle.remove(copy)
        copy.node.pinned += 1
    copy.pins += 1


def unpin(engine: Engine, copy: Copy) -> None:
    if copy.is_home:
        return
    ensure(copy.pins > 0)
    copy.pins -= 1
    if copy.pins:
        return
    if copy.is_stray:
        free(copy.address)
        return
    node = copy.node
    node.pinned -= 1
    # `pump` frees those that are leaving, and looks for them at the front.
    if copy.is_retired or copy.is_leaving:
        node.idle.prepend(copy)
    else:
        node.idle.append(copy)
    if node.waiting.size or node.is_retiring or copy.is_leaving:
        pump_later(engine, node)


def set_leaving(copy: Copy, is_leaving: bool) -> None:
    if copy.is_leaving != is_leaving:
        copy.is_leaving = is_leaving
        copy.node.leaving += copy.nbytes if is_leaving else -copy.nbytes
