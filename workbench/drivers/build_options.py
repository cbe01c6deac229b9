"""Build options, in the forms that compilers take."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

from workbench.forks import temporary_folder

_WITH_VALUE = ("-I", "-D", "-U")
_AWKWARD = re.compile(r"""[\s"'\\]""")


def split(options: Sequence[str]) -> tuple[list[str], str]:
    """Return the options for a compiler, and the macros among them as lines to precede a source.

    As an option, a macro such as `T` would break the compiler's own headers, and OpenCL drivers
    would cut its value at a space.
    """
    joined: list[str] = []
    for option in options:
        if joined and joined[-1] in _WITH_VALUE:
            joined[-1] += option
        else:
            joined.append(option)
    words, lines = [], []
    for option in joined:
        flag, value = option[:2], option[2:].lstrip()
        if flag == "-D":
            name, equals, body = value.partition("=")
            lines.append(
                f"#undef {name.partition('(')[0]}\n#define {name} {body if equals else 1}\n"
            )
        elif flag == "-U":
            lines.append(f"#undef {value}\n")
        elif flag == "-I":
            words.append(f"-I{_plain_path(Path(value).absolute())}")
        else:
            words.append(option)
    return words, "".join(lines)


@functools.cache
def _plain_path(folder: Path) -> Path:
    """Return a path to `folder` that needs no quotes, which OpenCL drivers disagree about."""
    if not _AWKWARD.search(str(folder)):
        return folder
    parent = temporary_folder("workbench-include-")
    (parent / "folder").symlink_to(folder)
    return parent / "folder"
