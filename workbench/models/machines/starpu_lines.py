"""StarPU's text files: numbers on lines, and comments after `#`."""

import warnings
from pathlib import Path
from typing import NoReturn

from workbench.basics.units import format_bytes
from workbench.errors import RunFileError

LARGEST_BYTES = 64 * 2**20


def refuse(path: Path, line: int | None, problem: str) -> NoReturn:
    place = f"{path}, line {line}" if line else path
    raise RunFileError(
        f"{place}: {problem}. Correct the file, or let StarPU measure the machine again."
    ) from None


def warn(message: str) -> None:
    """Tell of a part of a folder that the machine must do without."""
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def contents(path: Path) -> bytes:
    if not path.is_file():
        raise RunFileError(f"There is no file {path}. Copy all of StarPU's sampling folder.")
    if path.stat().st_size > LARGEST_BYTES:
        refuse(path, None, f"it has over {format_bytes(LARGEST_BYTES)}, the most that is read")
    return path.read_bytes()


class Lines:
    """Gives a file's lines of words in turn, and names the present one in its errors."""

    def __init__(self, path: Path) -> None:
        self._path = path
        lines = contents(path).removeprefix(b"\xef\xbb\xbf").splitlines()
        self._left = [
            (number, line.decode(errors="replace"))
            for number, line in enumerate(lines, start=1)
            if line.partition(b"#")[0].strip()
        ][::-1]
        self._number, self._count, self.comment = 0, len(lines), ""

    def __bool__(self) -> bool:
        return bool(self._left)

    def refuse(self, problem: str) -> NoReturn:
        refuse(self._path, self._number, problem)

    def words(self, what: str, least: int = 1, most: int | None = None) -> list[str]:
        if not self._left:
            refuse(self._path, self._count, f"the file ends before {what}")
        self._number, line = self._left.pop()
        text, _, self.comment = line.partition("#")
        words = text.split()
        if not least <= len(words) <= (most or len(words)):
            self.refuse(f"{text.strip()!r:.60} is not {what}")
        return words

    def count(self, what: str) -> int:
        """Read a line that is one whole number."""
        return self.whole(self.words(what, most=1)[0], what)

    def whole(self, word: str, what: str, base: int = 10) -> int:
        try:
            value = int(word, base)
        except ValueError:
            value = -1
        if not 0 <= value < 2**63:
            self.refuse(f"{word!r:.40} is not {what}")
        return value

    def real(self, word: str, what: str) -> float:
        try:
            return float(word)
        except ValueError:
            self.refuse(f"{word!r:.40} is not {what}")
