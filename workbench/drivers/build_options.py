"""Build options, in the forms that compilers take."""

import atexit
import functools
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

_WITH_VALUE = ("-I", "-D", "-U")
_AWKWARD = re.compile(r"""[\s"'\\]""")


def joined(options: Sequence[str]) -> tuple[str, ...]:
    """Return the options with "-I", "folder" and "-I folder" both as "-Ifolder"."""
    result: list[str] = []
    for option in options:
        if result and result[-1] in _WITH_VALUE:
            result[-1] += option
        else:
            result.append(option[:2] + option[2:].lstrip() if option[:2] in _WITH_VALUE else option)
    return tuple(result)


def for_opencl(options: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return options with no spaces in their values, and lines to put before the source.

    OpenCL takes its options as one string, and drivers disagree about quotes in it.
    """
    words, lines = [], []
    for option in joined(options):
        flag, value = option[:2], option[2:]
        if flag == "-I":
            folder = Path(value).absolute()
            words += ["-I", str(_link_to(folder) if _AWKWARD.search(str(folder)) else folder)]
        elif flag == "-D" and _AWKWARD.search(value):
            name, equals, body = value.partition("=")
            lines.append(f"#define {name} {body if equals else 1}\n")
        else:
            words.append(option)
    return words, lines


@functools.cache
def _link_to(folder: Path) -> Path:
    parent = Path(tempfile.mkdtemp(prefix="workbench-include-"))
    atexit.register(shutil.rmtree, parent, ignore_errors=True)
    (parent / "folder").symlink_to(folder)
    return parent / "folder"
