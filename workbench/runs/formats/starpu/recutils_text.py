"""The syntax of GNU recutils' files: `Field: value` lines, with a blank line between records.

A trace has some twenty lines a task, so NumPy sorts them out, a block of records at a time.
"""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.basics.units import format_bytes
from workbench.errors import RunFileError

LARGEST_FILE = 2 * 2**30
LARGEST_RECORD = 32 * 2**20
LONGEST_RECORD = 10**6  # In lines.
# Traces pack 10 to 50 times. Past the size of a record, more than this is no trace.
TIGHTEST_PACKING = 200
CUT_SHORT = "The file seems to be cut short. Copy or write it again."

_BLOCK = 2**21
# Values of up to this many bytes are compared as rows of a matrix.
_WIDEST = 128
# StarPU forgets the blank line after this field, so a record also ends between it and one of those
# with which StarPU begins a record.
_LAST_FIELD, _FIRST_FIELDS = "EndDependencies", ("Name", "Model", "File", "JobId", "Control")
_WHOLE_RECORDS = re.compile(
    rf"(?is).*\n(?:[ \t]*\n|{_LAST_FIELD}:[^\n]*\n(?=(?:{'|'.join(_FIRST_FIELDS)}):))".encode()
)
_NAME = re.compile(rb"[A-Za-z][\w.-]*")
_FOLD = re.compile(rb"\\\n|(\n)\+ ?")
_MIXERS = np.cumprod(np.full(_WIDEST // 8, 0x9E3779B97F4A7C15, np.uint64))

Indices = NDArray[np.intp]


def mistake(path: Path, line: Any, problem: str) -> RunFileError:
    return RunFileError(f"{path}, line {line}: {problem}")


def shown(text: bytes) -> str:
    return repr(text[:60].decode(errors="replace").strip() + "…" * (len(text) > 60))


class Block:
    """Some whole records. Their fields are numbered from 0, and `lines` has the line of each."""

    def __init__(self, path: Path, text: bytes, first_line: int, *, unclosed: bool) -> None:
        self.path = path
        # Whether it is the file's last record, with no blank line after it.
        self.unclosed = unclosed
        self._cut_line = not text.endswith(b"\n")
        self._text = text + b"\n" * self._cut_line + bytes(_WIDEST)
        self._bytes = np.frombuffer(self._text, np.uint8)
        ends = np.flatnonzero(self._bytes == ord("\n"))
        starts = np.concatenate([[0], ends[:-1] + 1])
        self.next_line = first_line + len(ends)

        self._skip_indents(starts, ends)
        lines, last_lines, record = self._find_fields(starts, ends)
        self._starts, self._ends = starts[lines], ends[last_lines]
        self._folded = bool((lines != last_lines).any())
        self.lines: Indices = lines + first_line
        self._fields = self._group_by_name()

        opens = np.diff(record, prepend=-1) > 0
        if len(lasts := self.field(_LAST_FIELD)):
            firsts = np.concatenate([self.field(name) for name in _FIRST_FIELDS])
            opens[np.intersect1d(lasts + 1, firsts)] = True
        # The record of each field, and the first line of each record.
        self.records: Indices = np.cumsum(opens) - 1
        self.record_lines: Indices = self.lines[opens]

    def __len__(self) -> int:
        return len(self.record_lines)

    def values(self, fields: Indices) -> list[bytes]:
        text, spans = self._text, (self._colons[fields] + 1, self._ends[fields])
        values = [text[start:end] for start, end in zip(*(s.tolist() for s in spans), strict=True)]
        return [_FOLD.sub(rb"\1", value) for value in values] if self._folded else values

    def distinct_values(self, fields: Indices) -> tuple[list[bytes], Indices]:
        """Return the values with few repeats, and which of those each field has."""
        starts = self._colons[fields] + 1
        lengths = self._ends[fields] - starts
        if self._folded or lengths.max() > _WIDEST:
            return self.values(fields), np.arange(len(fields))
        words = self._words(starts, lengths, max(-(-int(lengths.max()) // 8), 1))
        # The sum only brings equal values together. They are compared in full.
        order = np.argsort(words @ _MIXERS[: words.shape[1]])
        values = words.view(f"S{words.shape[1] * 8}")[order, 0]
        new = np.concatenate([[True], values[1:] != values[:-1]])
        which = np.empty(len(fields), np.intp)
        which[order] = np.cumsum(new) - 1
        return values[new].tolist(), which

    def _words(self, starts: Indices, lengths: Indices, count: int) -> NDArray[np.uint64]:
        """Return some pieces of the text as rows of `count` 64-bit words, filled up with zeros."""
        size = 8 * count
        pieces = np.ndarray((len(self._text) - size + 1,), f"V{size}", self._text, strides=(1,))
        masks = (np.tri(size + 1, size, -1, np.uint8) * np.uint8(255)).view(np.uint64)
        words: NDArray[np.uint64] = pieces[starts].view(np.uint64).reshape(-1, count)
        words &= masks.take(lengths, axis=0, mode="clip")
        return words

    def field(self, name: str) -> Indices:
        """Return the numbers of the fields with this name, in any case."""
        return self._fields.get(name.lower(), np.empty(0, np.intp))

    def have(self, name: str) -> NDArray[np.bool_]:
        """Say for each record whether it has such a field."""
        return np.bincount(self.records[self.field(name)], minlength=len(self)) > 0

    def mistake(self, field: Any, problem: str, remedy: str) -> RunFileError:
        line = self.lines[field]
        cut = self._cut_line and line == self.next_line - 1 and line > 1
        return mistake(self.path, line, f"{problem} {CUT_SHORT if cut else remedy}")

    def _follows_backslash(self, starts: Any) -> Any:
        return self._bytes[starts - 2] == ord("\\")

    def _skip_indents(self, starts: Indices, ends: Indices) -> None:
        first = self._bytes[starts]
        for line in np.flatnonzero((first == ord(" ")) | (first == ord("\t"))).tolist():
            rest = self._text[starts[line] : ends[line]].lstrip()
            if not (rest and self._follows_backslash(starts[line])):
                starts[line] = ends[line] - len(rest)

    def _find_fields(self, starts: Indices, ends: Indices) -> tuple[Indices, Indices, Indices]:
        """Return each field's first and last line, and how many blank lines come before it."""
        first = self._bytes[starts]
        blank, comment = starts == ends, first == ord("#")
        open_above = np.concatenate([[False], ~(blank | comment)[:-1]])
        continues = open_above & ~blank & ((first == ord("+")) | self._follows_backslash(starts))
        heads = np.flatnonzero(~continues)
        tails = np.append(heads[1:], len(starts)) - 1
        # Those that begin with %, such as `%rec:`, only describe the records.
        is_field = ~(blank | comment | (first == ord("%")))[heads]
        lines = heads[is_field]
        return lines, tails[is_field], np.cumsum(blank)[lines]

    def _group_by_name(self) -> dict[str, Indices]:
        starts = self._starts
        if not len(starts):
            return {}
        colons = np.append(np.flatnonzero(self._bytes == ord(":")), len(self._text))
        self._colons = colons[np.searchsorted(colons, starts)]
        lengths = np.where(self._colons < self._ends, self._colons - starts, 0)
        # Sixteen bytes tell apart all the names that matter. They are mixed into one number.
        keys = self._words(starts, lengths, 2) @ _MIXERS[:2]
        order = np.argsort(keys)
        groups = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
        found: dict[str, Indices] = {}
        for fields in sorted(map(np.sort, groups), key=lambda fields: fields[0]):
            start = starts[fields[0]]
            name = self._text[start : start + lengths[fields[0]]]
            if not _NAME.fullmatch(name):
                raise self.mistake(
                    fields[0],
                    f"{shown(self._text[start : self._ends[fields[0]]])} is not `Field: value`.",
                    "Give one of StarPU's .rec files, or mend the line.",
                )
            key = name.decode().lower()
            found[key] = np.union1d(found[key], fields) if key in found else fields
        return found


def blocks(path: Path) -> Iterator[Block]:
    """Yield the records of a file, which may be packed with gzip."""
    with path.open("rb") as file:
        size = path.stat().st_size
        if size > LARGEST_FILE:
            raise _too_large(f"{path} has {format_bytes(size)}, more than")
        source = _unpacking(file, path) if file.peek(2).startswith(b"\x1f\x8b") else file
        text = io.TextIOWrapper(source, "utf-8-sig", "backslashreplace")
        rest, line, total = b"", 1, 0
        while more := text.read(max(_BLOCK, min(len(rest), LARGEST_RECORD + 1 - len(rest)))):
            if "\0" in more:
                line += rest.count(b"\n") + more.count("\n", 0, more.index("\0"))
                raise mistake(path, line, "this is binary data. Give a .rec file in UTF-8.")
            if (total := total + len(more)) > LARGEST_FILE:  # A pipe has no size beforehand.
                raise _too_large(f"{path} has more than")
            rest += more.encode()
            if whole := _WHOLE_RECORDS.match(rest):
                block = Block(path, whole[0], line, unclosed=False)
                rest, line = rest[whole.end() :], block.next_line
                yield block
            elif len(rest) > LARGEST_RECORD or rest.count(b"\n") > LONGEST_RECORD:
                raise mistake(
                    path,
                    line,
                    f"this record is past the limit of {format_bytes(LARGEST_RECORD)} or "
                    f"{LONGEST_RECORD:,} lines. Give a .rec file, with a blank line after each.",
                )
        if rest:
            yield Block(path, rest, line, unclosed=True)


def _unpacking(file: io.BufferedReader, path: Path) -> Any:
    """Return the contents, after a quick pass to see that they are whole and not too large."""
    if not file.seekable():
        raise RunFileError(f"{path} is a pipe of gzip data. Put `gunzip` in it, or give the file.")
    contents = gzip.GzipFile(fileobj=file)
    try:
        while contents.read(_BLOCK):
            if contents.tell() > LARGEST_FILE:
                raise _too_large(f"{path} unpacks to more than")
            if contents.tell() > LARGEST_RECORD + TIGHTEST_PACKING * file.tell():
                raise RunFileError(
                    f"{path} unpacks to more than the limit of {TIGHTEST_PACKING} times its size. "
                    "If it is a trace, unpack it with `gunzip` first."
                )
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise RunFileError(
            f"{path} is a gzip file that is cut short or damaged ({error}). Copy it again."
        ) from error
    contents.seek(0)
    return contents


def _too_large(problem: str) -> RunFileError:
    return RunFileError(
        f"{problem} the limit of {format_bytes(LARGEST_FILE)}. Trace a shorter run."
    )
