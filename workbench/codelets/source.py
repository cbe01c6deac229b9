"""Where a variant's code came from, so that errors can name the cell and the line."""

import itertools
import linecache
import os
from dataclasses import dataclass
from pathlib import Path

# A binary file will be refused, so no more than this of it is read.
_FIRST_LOOK = 2**16
_numbers = itertools.count(2)
# The names of the texts that came after another with the same name.
_later_names: dict[tuple[str, str], str] = {}


@dataclass(frozen=True)
class Source:
    """Text that is registered with `linecache`, so that tracebacks and `inspect` can show it."""

    filename: str
    text: str
    path: Path | None = None

    @property
    def folder(self) -> Path:
        return self.path.parent if self.path else Path.cwd()

    @classmethod
    def read(cls, file: os.PathLike[str]) -> "Source":
        path = Path(file).expanduser().resolve()
        if not path.is_file():
            raise FileNotFoundError(
                f"There is no source file {path}. Check its name: a relative path starts from "
                f"{Path.cwd()}."
            )
        with path.open(encoding="utf-8-sig", errors="replace") as opened:
            text = opened.read(_FIRST_LOOK)
            text += "" if "\0" in text else opened.read()
        linecache.cache[str(path)] = (len(text), None, text.split("\n"), str(path))
        return cls(str(path), text, path)

    @classmethod
    def named(cls, name: str, text: str) -> "Source":
        lines = text.splitlines(keepends=True)
        known = linecache.cache.get(name)
        if known is not None and known[2:3] != (lines,):
            if (name, text) not in _later_names:
                _later_names[name, text] = f"{name} #{next(_numbers)}"
            name = _later_names[name, text]
        linecache.cache[name] = (len(text), None, lines, name)
        return cls(name, text)
