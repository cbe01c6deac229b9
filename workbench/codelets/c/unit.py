"""C source with its headers and `-D` options written into it.

The compiler, libclang and the caches then all see one text, which is fixed when the variant is
defined. A header is written out under any condition, since a device may take a branch that libclang
does not. Lines are traced back here, since not every compiler heeds `#line`. Only a large library
of headers for the CPU, such as Eigen, is left where it is.
"""

import copy
import os
import re
import shlex
import sys
import sysconfig
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from workbench.basics.places import quote
from workbench.codelets.c.dialects import HOST_LANGUAGES
from workbench.codelets.c.headers import STAND_INS, is_known
from workbench.codelets.c.macros import redefined
from workbench.codelets.c.text import INCLUDE, ParseError, without_comments
from workbench.codelets.source import Source
from workbench.devices import toolchain
from workbench.errors import CompileError
from workbench.models.footprints import short_hash

Folders: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_DIRECTIVE = re.compile(r"\s*#\s*(\w+)")
_GUARD = re.compile(r"\s*#\s*ifndef\s+(\w+)\s*#\s*define\s+\1\b.*#\s*endif\s*", re.S)
_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b", re.M)
_SIGN_OF_C = re.compile(r"#[ \t]*(?:include|define|pragma)|\)\s*\{|\}\s*;")
_MOST_UNCHECKED, _MOST_LINES = 2**16, 20_000
_SYSTEM_FOLDERS = [Path(each, "include") for each in (sys.prefix, "/usr/local", "/usr")]
_SYSTEM_FOLDERS.append(Path("/usr/include", sysconfig.get_config_var("MULTIARCH") or ""))
# What comes with code that is copied from a web page, or saved on Windows.
_INVISIBLE = str.maketrans("\u00a0\r", " \n", "\ufeff\u200b")


class _TooLongError(Exception):
    pass


class Unit:
    """`text` is for the compiler, with `options`. `missing` has the headers that were not found."""

    def __init__(
        self, source: Source, target: str, include: Folders, options: str | Sequence[str]
    ) -> None:
        self._target = target
        self._stand_ins = {} if target in HOST_LANGUAGES else STAND_INS
        self.options: list[str] = []
        self.missing: list[str] = []
        self._lines: list[str] = []
        # The file and line from which each line came.
        self._origins: list[tuple[str, int]] = []
        given = [include] if isinstance(include, str | os.PathLike) else include
        self._folders = [_folder(folder) for folder in given]
        # For each header that counts only once, the conditions under which it has been written.
        self._written: dict[Path, list[tuple[int, ...]]] = {}
        self._take_options(shlex.split(options) if isinstance(options, str) else options)
        # The folder of the last header, and those whose headers the compiler must read itself.
        self._last_folder: Path | None = None
        self._left: list[Path] = []
        start = len(self._lines)
        while True:
            try:
                self._write(source, (), ())
                break
            except _TooLongError as error:
                self._leave(*error.args)
                del self._lines[start:], self._origins[start:]
        self.text = "\n".join(self._lines)

    def redefined(self, defines: Mapping[str, str]) -> "Unit":
        made = copy.copy(self)
        made.text = redefined(self.text, defines)
        added = made.text.count("\n") - self.text.count("\n")
        made._origins = [("defines", 0)] * added + self._origins
        return made

    def origin(self, line: int) -> tuple[str, int]:
        return self._origins[min(max(line, 1), len(self._origins)) - 1]

    def advice(self) -> str:
        """Return what to add to an error that a missing header may have caused."""
        if not self.missing:
            return ""
        return (
            f"\n{', '.join(self.missing)} was not found beside the source or in an include folder. "
            "Give its folder with `include=` or `--include`."
        )

    def _take_options(self, options: Iterable[str]) -> None:
        words = iter(options)
        for word in words:
            if not isinstance(word, str):
                raise TypeError(f"build_options are strings such as '-DN=4', not {word!r}.")
            if word[:2] not in ("-D", "-U", "-I"):
                self.options.append(word)
                continue
            value = word[2:].strip() or next(words, "")
            if not value:
                raise ValueError(f"The build option {word} needs a value, as in {word}NAME.")
            name, equals, meaning = value.partition("=")
            if word[1] == "I":
                self._folders.append(_folder(value))
            elif word[1] == "U":
                self._add(f"#undef {name}", "build options", 0)
            else:
                self._add(f"#define {name} {meaning if equals else 1}", "build options", 0)

    def _leave(self, folder: Path) -> None:
        # The cache does not see its files.
        changed = max(file.lstat().st_ctime_ns for file in folder.rglob("*"))
        self.options.append(f"-DWB__FOLDER{len(self._left)}={changed}")
        # They may need those of any other folder.
        self.options += [f"-idirafter{each}" for each in self._folders + _SYSTEM_FOLDERS]
        self._left.append(folder)
        self._last_folder = None
        self._written.clear()

    def _add(self, text: str, filename: str, line: int) -> None:
        self._lines.append(text)
        self._origins.append((filename, line))

    def _write(self, source: Source, within: tuple[Path, ...], outer: tuple[int, ...]) -> None:
        """`within` are the files that are being written, and `outer` the open conditions."""
        if "\0" in source.text:
            raise CompileError(f"{source.filename} is no C source, or must be saved as UTF-8.")
        # Reading data as C would take minutes. Even a table has its `};`.
        if len(source.text) > _MOST_UNCHECKED and not _SIGN_OF_C.search(source.text):
            raise CompileError(f"{source.filename} is no C source. Give the kernel's own file.")
        text = source.text.replace("\r\n", "\n").translate(_INVISIBLE)
        code = without_comments(text)
        once = _ONCE.search(code)
        own_guard = int(bool(_GUARD.fullmatch(code)))
        if source.path:
            written = self._written.setdefault(source.path, [])
            if any(outer[: len(earlier)] == earlier for earlier in written):
                return
            if within.count(source.path) > 1:  # Headers that include each other have guards.
                return
            if once or own_guard:
                written.append(outer)
            within = (*within, source.path)
        if once:
            guard = f"ONCE_{short_hash(source.text)}"
            self._add(f"#ifndef {guard}", source.filename, 1)
            self._add(f"#define {guard}", source.filename, 1)
        branches: list[int] = []
        pairs = zip(text.split("\n"), code.split("\n"), strict=True)
        for number, (line, bare) in enumerate(pairs, start=1):
            word = (found_word := _DIRECTIVE.match(bare)) and found_word[1]
            if word == "include" and not INCLUDE.match(line):
                line = self._spelled_out(line, source.filename, number)
            if word in ("elif", "else", "endif"):
                del branches[-1:]
            if word in ("if", "ifdef", "ifndef", "elif", "else"):
                branches.append(len(self._lines))
            named = INCLUDE.match(line) if word == "include" else None
            if named and (found := self._find(named, source)):
                line = line[named.end() :]
                self._write(Source.read(found), within, (*outer, *branches[own_guard:]))
            elif named and (stand_in := self._stand_ins.get(named[1] or named[2])) is not None:
                for each in stand_in.splitlines():
                    self._add(each, source.filename, number)
                line = line[named.end() :]
            elif word == "pragma":
                line = _ONCE.sub("", line)
            self._add(line, source.filename, number)
        if once:
            self._add("#endif", source.filename, 1)

    def _spelled_out(self, line: str, filename: str, number: int) -> str:
        """Return an `#include` of a macro with the header's name, unless its branch is dead."""
        from workbench.codelets.c.parsing import included_header

        try:
            header = included_header("\n".join([*self._lines, line]), self._target)
        except ParseError as error:
            place = quote(filename, number)
            raise CompileError(f"A header cannot be found. {place}\n{error}") from None
        if header is None:
            return line
        return f"#include <{header}>" if header in STAND_INS else f'#include "{header}"'

    def _find(self, named: re.Match[str], source: Source) -> Path | None:
        """Return the header that a line includes, unless the compiler must look for it."""
        name = named[1] or named[2]
        if self._target in HOST_LANGUAGES and self._last_folder and len(self._lines) > _MOST_LINES:
            raise _TooLongError(self._last_folder)
        if named[1] and (path := source.folder / name).is_file():
            return path
        for folder in self._folders + self._system_folders(name):
            if (path := folder / name).is_file():
                if folder in self._left:
                    return None
                self._last_folder = folder
                return path
        if named[1] and not is_known(named[1]) and named[1] not in self.missing:
            self.missing.append(named[1])
        return None

    def _system_folders(self, header: str) -> list[Path]:
        """They serve for other libraries than the standard ones, which the compiler brings."""
        if not (self._target in HOST_LANGUAGES and toolchain.executable()):
            return []
        own = toolchain.standard_headers(HOST_LANGUAGES[self._target])
        return [] if any(Path(word, header).is_file() for word in own) else _SYSTEM_FOLDERS


def _folder(given: str | os.PathLike[str]) -> Path:
    folder = Path(given).expanduser().resolve()
    if not folder.is_dir():
        raise FileNotFoundError(
            f"The include folder {folder} does not exist. Give the folder that has the headers: "
            f"a relative path starts from {Path.cwd()}."
        )
    return folder
