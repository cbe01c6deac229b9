"""What the engine tells Python: letters, which wake it, and notes, which can wait."""

from __future__ import annotations

from workbench.engine.constants import Letter, Note
from workbench.engine.language.primitives import load
from workbench.engine.records import Engine, Root
from workbench.engine.sync import notify_all

# Python needs the GIL to read its notes, so it is woken only for this many words.
_MANY_WORDS = 2**14


def wake_python(engine: Engine) -> None:
    engine.urgent = True
    notify_all(engine, engine.for_python.has_work)


def post(engine: Engine, letter: Letter, first: int, second: int) -> None:
    engine.mail.append(letter)
    engine.mail.append(first)
    engine.mail.append(second)
    wake_python(engine)


def begin_note(engine: Engine, note: Note, words: int) -> None:
    """The caller appends that many words to the journal."""
    engine.journal.append(note)
    engine.journal.append(words)
    if engine.journal.size > _MANY_WORDS:
        wake_python(engine)
    elif engine.is_dormant:
        engine.is_dormant = False
        notify_all(engine, engine.for_python.has_work)


def note_box(engine: Engine, root: Root, box: int) -> None:
    for index in range(2 * root.ndim):
        engine.journal.append(load(box, index))
