"""Clang and its linker, from the `ziglang` wheel, with a cache of what they make.

They are run as `zig clang` and `zig ld.lld`. `zig cc` would first build a C library and a runtime
of its own, which takes fifty times as long as a kernel.
"""

import functools
import hashlib
import importlib.util
import os
import platform
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from workbench.basics.files import cache_folder, replacing, writable_cache_folder
from workbench.basics.forks import temporary_folder
from workbench.errors import CompileError

INSTALL = 'Run `pip install "codelet-workbench[compiler]"`, which adds ziglang (400 MB)'
# What messages and debug information call the source, unless it has `#line`.
SOURCE = "source"


class ToolError(CompileError):
    """The compiler or the linker refused. The message is what it printed."""


def executable() -> Path | None:
    """Return the program that holds both tools, if it is installed."""
    found = importlib.util.find_spec("ziglang")
    path = Path(found.origin).with_name("zig") if found and found.origin else None
    return path if path and path.is_file() else None


def clang(source: str, options: Sequence[str], headers: Mapping[str, str] | None = None) -> Path:
    """Return the file that Clang makes of `source`, with options such as `-x c -c`.

    `headers` are texts by name, for `#include` and `-include`. The cache sees no other file, so
    the user's own headers must be written into the source.
    """
    files = {**(headers or {}), SOURCE: source}
    return _made(["clang", "-I.", "-fno-color-diagnostics", *options, SOURCE], files)


def link(objects: Sequence[Path], options: Sequence[str] = ()) -> Path:
    """Return a shared library of files that `clang` has made. It may leave symbols undefined."""
    return _made(["ld.lld", "-shared", "--eh-frame-hdr", *map(str, objects), *options], {})


@functools.cache
def standard_headers(language: str) -> tuple[str, ...]:
    """Return the options with which `clang` finds the wheel's headers for "c" or "c++"."""
    library, version = platform.libc_ver()
    # Headers that are newer than the C library would name functions that it lacks.
    target = f"{platform.machine()}-linux-gnu.{version}" if library == "glibc" else "native"

    def ask(folder: Path) -> bytes:
        # Only zig's own driver knows their folders, and the macros that configure them.
        name = "empty.c" if language == "c" else "empty.cpp"
        (folder / name).touch()
        driver = ["cc" if language == "c" else "c++", "-c", name, "-###", "-target"]
        try:
            printed = _run([*driver, target], folder, accept='"-cc1"')
        except ToolError:  # The C library is newer than any that it knows.
            printed = _run([*driver, target.partition(".")[0]], folder, accept='"-cc1"')
        return next(line for line in printed.splitlines() if '"-cc1"' in line).encode()

    words = shlex.split(_cached(("headers", language, target), ask).read_text())
    pairs = [words[at : at + 2] for at, word in enumerate(words) if word in ("-isystem", "-D")]
    return ("-nostdinc", *(word for pair in pairs for word in pair))


def _made(arguments: Sequence[str], files: Mapping[str, str]) -> Path:
    def make(folder: Path) -> bytes:
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
        _run([*arguments, "-o", "output"], folder)
        if not (folder / "output").is_file():
            raise ToolError(f"{arguments[0]} made no file. Take out the option that stops it.")
        return (folder / "output").read_bytes()

    return _cached((arguments, sorted(files.items())), make)


def _cached(what: object, make: Callable[[Path], bytes]) -> Path:
    """Return the file for `what`. `make` gets an empty folder, and returns the file's contents."""
    program = required()
    known = (str(program), program.stat().st_size, platform.machine(), what)
    name = hashlib.sha256(repr(known).encode()).hexdigest()[:32]
    # A home that cannot be written may still have been given the file beforehand.
    for folder in (cache_folder(), writable_cache_folder()):
        if _is_whole(path := folder / "clang" / name):
            return path
    with tempfile.TemporaryDirectory(prefix="workbench-clang-") as scratch:
        contents = make(Path(scratch))
    try:
        return _store(path, contents)
    except OSError:
        return _store(temporary_folder("workbench-clang-") / name, contents)


def _store(path: Path, contents: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    for each, data in ((path, contents), (path.with_suffix(".sum"), _checksum(contents))):
        with replacing(each) as file:
            file.write(data)
    return path


def _is_whole(path: Path) -> bool:
    """Loading a library that was cut short would end the process."""
    with suppress(OSError):
        return path.with_suffix(".sum").read_bytes() == _checksum(path.read_bytes())
    return False


def _checksum(contents: bytes) -> bytes:
    return hashlib.sha256(contents).digest()


def required() -> Path:
    """As `executable`, but raise an error that names the extra."""
    if program := executable():
        return program
    raise CompileError(f"This needs a C compiler. {INSTALL}.")


def _run(arguments: Sequence[str], folder: Path, accept: str | None = None) -> str:
    """Return what a tool printed. It has succeeded if it says so, or prints `accept`."""
    # Headers that these add would change the result behind the cache's back.
    unset = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    environment |= dict.fromkeys(["ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"], str(folder))
    done = subprocess.run(
        [required(), *arguments],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode and not (accept and accept in done.stdout):
        raise ToolError(done.stdout.strip() or f"{arguments[0]} ended with code {done.returncode}.")
    return done.stdout
