"""The records of a recutils file, as a column of numbers for each field that is asked for."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.errors import RunFileError
from workbench.formats.recutils_text import Block, Indices, blocks, mistake, shown

MOST_RECORDS = 10**7
LARGEST = 2**63 - 1


@dataclass(frozen=True)
class Kind:
    """What a field holds: a number from `least` to `most`, or with `many` a list of them."""

    meaning: str
    parse: Callable[[bytes], Any] = int
    dtype: type = np.int64
    least: float = 0
    most: float = LARGEST
    many: bool = False

    def numbers(self, words: Sequence[bytes]) -> NDArray[Any]:
        # Python would read `1_2` as 12.
        if self.parse in (int, float) and b"_" in b"".join(words):
            raise ValueError
        numbers: NDArray[Any] = np.fromiter(map(self.parse, words), self.dtype, len(words))
        if not ((numbers >= self.least) & (numbers <= self.most)).all():
            raise ValueError
        return numbers


class Codes(dict[Any, int]):
    """Gives each new key the next number."""

    def __missing__(self, key: Any) -> int:
        self[key] = code = len(self)
        return code


class Texts:
    """The distinct values of some text fields. Number 0 is the empty text."""

    def __init__(self) -> None:
        self._codes = Codes({b"": 0})
        self.kind = Kind("text", self._codes.__getitem__, np.int32)

    def all(self) -> list[str]:
        return [value.strip().decode() for value in self._codes]


class Column(NamedTuple):
    """The values of a field, and the record of each, in the order of the file."""

    records: NDArray[np.int32]
    values: NDArray[Any]


class Records:
    """All the records of a file, but for those that describe others, such as `%rec:`.

    `check` sees each block before its values are read.
    """

    def __init__(
        self,
        path: Path,
        kinds: Mapping[str, Kind],
        check: Callable[["Records", Block], None],
    ) -> None:
        self.path = path
        self._count = 0
        # Whether no blank line follows the last record.
        self.unclosed = False
        lines = [np.empty(0, np.intp)]
        self._parts = {
            name: [Column(np.empty(0, np.int32), np.empty(0, kind.dtype))]
            for name, kind in kinds.items()
        }
        for block in blocks(path):
            if not len(block.record_lines):
                continue
            check(self, block)
            for name, kind in kinds.items():
                if len(fields := block.fields.get(name.lower(), ())):
                    records, values = _column(block, np.asarray(fields), name, kind)
                    self._parts[name].append(Column(records + self._count, values))
            lines.append(block.record_lines)
            self._count += len(block.record_lines)
            self.unclosed = block.unclosed
            if self._count > MOST_RECORDS:
                raise RunFileError(
                    f"{path} has more than the limit of {MOST_RECORDS:,} records. "
                    "Trace a shorter run."
                )
        self.lines = np.concatenate(lines)

    def __len__(self) -> int:
        return self._count

    def take(self, name: str) -> Column:
        """Hand over a field's column, so that it is freed as soon as it has been used."""
        return Column(*map(np.concatenate, zip(*self._parts.pop(name), strict=True)))

    def take_each(self, name: str, absent: float) -> NDArray[Any]:
        """Hand over a field's first value in each record."""
        records, values = self.take(name)
        first = np.diff(records, prepend=-1) > 0
        each = np.full(len(self), absent, values.dtype)
        each[records[first]] = values[first]
        return each

    def mistake(self, record: Any, problem: str) -> RunFileError:
        return mistake(self.path, self.lines[record], problem)


def _column(block: Block, fields: Indices, name: str, kind: Kind) -> Column:
    records, values = block.records[fields].astype(np.int32), block.values(fields)
    if not kind.many and len(again := np.flatnonzero(records[1:] == records[:-1])):
        raise block.mistake(
            fields[again[0] + 1],
            f"the record has a second {name}.",
            "Remove it, or put a blank line between the records.",
        )
    try:
        if not kind.many:
            return Column(records, kind.numbers(values))
        # Most lists are like an earlier one.
        codes = Codes()
        which = np.fromiter(map(codes.__getitem__, values), np.intp, len(values))
        lists = list(map(bytes.split, codes))
        counts = np.fromiter(map(len, lists), np.intp, len(lists))
        numbers = kind.numbers(list(chain.from_iterable(lists)))
        places = spans((np.cumsum(counts) - counts)[which], counts[which])
        return Column(np.repeat(records, counts[which]), numbers[places])
    except (ValueError, OverflowError):
        for field, value in zip(fields, values, strict=True):
            words = value.split() if kind.many else [value]
            if not _fit(kind, words):
                problem = f"{name} has {shown(_first_misfit(kind, words))}."
                raise block.mistake(field, problem, f"It takes {kind.meaning}.") from None
        raise


def _fit(kind: Kind, words: Sequence[bytes]) -> bool:
    try:
        kind.numbers(words)
    except (ValueError, OverflowError):
        return False
    return True


def _first_misfit(kind: Kind, words: list[bytes]) -> bytes:
    while len(words) > 1:
        half = len(words) // 2
        words = words[half:] if _fit(kind, words[:half]) else words[:half]
    return words[0]


def spans(starts: Indices, counts: Indices) -> Indices:
    """Return `counts[i]` indices from each `starts[i]` on, end to end."""
    places: Indices = np.repeat(starts - (np.cumsum(counts) - counts), counts)
    places += np.arange(len(places))
    return places


def is_plain(text: str) -> bool:
    """Say whether a text would come back the same from one line."""
    return bool(text) and text.isprintable() and text == text.strip() and text[-1] != "\\"


def unquoted(text: str) -> str:
    """Return the text in a JSON string. Anything else stands for itself."""
    try:
        return str(json.loads(text)) if text.startswith('"') else text
    except ValueError:
        return text
