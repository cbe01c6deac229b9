"""What the engine tells Python: letters, which wake it, and notes, which can wait."""

from __future__ import annotations

from workbench.engine.constants import Letter, Note, Validity
from workbench.engine.language.entries import entry
from workbench.engine.language.primitives import load, store
from workbench.engine.records import Engine, Node, Piece, Root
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


def note_state(root: Root, piece: Piece, node: Node, state: Validity, time: int, task: int) -> None:
    """`root` is being recorded. A piece with no values is nowhere, whatever holds it."""
    if piece.written:
        begin_note(root.recorder, Note.STATE, 5 + 2 * root.ndim)
        for word in (root.id, node.index, int(state), time, task):
            root.recorder.journal.append(word)
        note_box(root.recorder, root, piece.box)


@entry
def tabulate_notes(notes: int, size: int, first: int, last: int, rows: int, width: int) -> int:
    """Count the notes of some kinds among `size` words, and give each a row unless `rows` is 0.

    A row has the note's kind and its words, and is filled up with -1.
    """
    at = count = 0
    while at < size:
        kind, length = load(notes, at), load(notes, at + 1)
        if first <= kind <= last:
            if rows:
                store(rows, count * width, kind)
                for index in range(1, width):
                    word = load(notes, at + 1 + index) if index <= length else -1
                    store(rows, count * width + index, word)
            count += 1
        at += 2 + length
    return count
