"""The records of a recutils file, as a column of numbers for each field that is asked for."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.errors import RunFileError
from workbench.runs.formats.starpu.recutils_text import (
    CUT_SHORT,
    Block,
    Indices,
    blocks,
    mistake,
    shown,
)

MOST_RECORDS = 10**7
LARGEST = 2**63 - 1


Words = Sequence[bytes]


def decimals(words: Words, parse: type = int) -> Iterable[Any]:
    if b"_" in b"".join(words):  # Python would read `1_2` as 12.
        raise ValueError
    return map(parse, words)


def hexadecimals(words: Words) -> Iterable[int]:
    return map(int, words, repeat(16))


@dataclass(frozen=True)
class Kind:
    """What a field holds: a number from `least` to `most`, or with `many` a list of them."""

    meaning: str
    parse: Callable[[Words], Iterable[Any]] = decimals
    dtype: type = np.int64
    least: float = 0
    most: float = LARGEST
    many: bool = False

    def numbers(self, words: Words) -> NDArray[Any]:
        numbers: NDArray[Any] = np.fromiter(self.parse(words), self.dtype, len(words))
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
        self.kind = Kind("text", partial(map, self._codes.__getitem__), np.int32)

    def all(self) -> list[str]:
        return [value.strip().decode() for value in self._codes]


class Column(NamedTuple):
    """The values of a field, and the record of each, in the order of the file."""

    records: NDArray[np.int32]
    values: NDArray[Any]


class Records:
    """All the records of a file. `check` sees each block of them before its values are read."""

    def __init__(
        self, path: Path, kinds: Mapping[str, Kind], check: Callable[[Block], None]
    ) -> None:
        self.path, self._kinds = path, kinds
        # These grow in place, where joining many small arrays would need twice the memory.
        self._columns = {name: (bytearray(), bytearray()) for name in kinds}
        lines, self._count, self._unclosed = [np.empty(0, np.intp)], 0, False
        for block in filter(len, blocks(path)):
            check(block)
            for name, kind in kinds.items():
                if len(fields := block.field(name)):
                    records, values = _column(block, fields, name, kind)
                    self._columns[name][0].extend((records + self._count).data)
                    self._columns[name][1].extend(values.data)
            lines.append(block.record_lines)
            self._count, self._unclosed = self._count + len(block), block.unclosed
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
        records, values = self._columns.pop(name)
        dtype = self._kinds[name].dtype
        return Column(np.frombuffer(records, np.int32), np.frombuffer(values, dtype))

    def take_each(self, name: str, absent: float) -> NDArray[Any]:
        """Hand over a field's first value in each record."""
        records, values = self.take(name)
        first = np.diff(records, prepend=-1) > 0
        each = np.full(len(self), absent, values.dtype)
        each[records[first]] = values[first]
        return each

    def mistake(self, record: Any, problem: str) -> RunFileError:
        return mistake(self.path, self.lines[record], problem)

    def remedy(self, record: Any, usual: str) -> str:
        """Return the remedy for a mistake that cutting the file short could also have made."""
        return CUT_SHORT if self._unclosed and record == len(self) - 1 else usual


def _column(block: Block, fields: Indices, name: str, kind: Kind) -> Column:
    records = block.records[fields].astype(np.int32)
    if not kind.many and len(again := np.flatnonzero(records[1:] == records[:-1])):
        raise block.mistake(
            fields[again[0] + 1],
            f"the record has a second {name}.",
            "Remove it, or put a blank line between the records.",
        )
    values, which = block.distinct_values(fields)
    try:
        if not kind.many:
            return Column(records, kind.numbers(values)[which])
        counts = np.fromiter(map(len, map(bytes.split, values)), np.intp, len(values))
        numbers = kind.numbers(b" ".join(values).split())
        places = spans((np.cumsum(counts) - counts)[which], counts[which])
        return Column(np.repeat(records, counts[which]), numbers[places])
    except (ValueError, OverflowError):
        for field, value in zip(fields, block.values(fields), strict=True):
            words = value.split() if kind.many else [value]
            if not _fit(kind, words):
                problem = f"{name} has {shown(_first_misfit(kind, words))}."
                raise block.mistake(field, problem, f"It takes {kind.meaning}.") from None
        raise


def _fit(kind: Kind, words: Words) -> bool:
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


def quoted(text: str) -> str:
    """Return a text itself if one line would give it back unchanged, and else as a JSON string."""
    plain = text and text.isprintable() and text == text.strip() and text[-1] != "\\"
    return text if plain else json.dumps(text)


def unquoted(text: str) -> str:
    """Return the text in a JSON string. Anything else stands for itself."""
    try:
        return str(json.loads(text)) if text.startswith('"') else text
    except ValueError:
        return text
