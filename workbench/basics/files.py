"""The cache folder, and writing a file so that no reader sees half of it."""

import functools
import os
import stat
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import platformdirs

from workbench.basics.forks import temporary_folder

_NAME = "codelet-workbench"


def cache_folder() -> Path:
    """Return where compiled code is kept. It may not exist yet, and may not be writable."""
    chosen = os.environ.get("WORKBENCH_CACHE_DIR")
    return Path(chosen) if chosen else users_caches(_NAME) or _stand_in()


def writable_cache_folder() -> Path:
    """Return the cache folder, or a stand-in if it is in a home that cannot be written."""
    folder = cache_folder()
    return folder if os.environ.get("WORKBENCH_CACHE_DIR") or is_writable(folder) else _stand_in()


def users_caches(name: str) -> Path | None:
    """Return where a program usually has its cache, or None if the user has no home."""
    try:
        folder = platformdirs.user_cache_path(name)
    except RuntimeError:
        return None
    return folder if folder.is_absolute() else None


def is_writable(folder: Path | None) -> bool:
    """Say whether files can be put in `folder`, once it has been made."""
    if folder is None:
        return False
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    return os.access(nearest, os.W_OK | os.X_OK) and nearest.is_dir()


def redirect_cache(variable: str, usual: Path | None, name: str) -> None:
    """Give a library another folder for its cache, if it would fail for lack of its usual one."""
    if variable not in os.environ and not is_writable(usual):
        os.environ[variable] = str(writable_cache_folder() / name)


@functools.cache
def _stand_in() -> Path:
    # /tmp is often in memory, and data may spill here.
    lasting = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
    try:
        folder = Path("/var/tmp" if lasting else tempfile.gettempdir(), f"{_NAME}-{os.geteuid()}")
        if not os.path.lexists(folder):
            folder.mkdir(0o700, exist_ok=True)
        # Code is loaded from it, so nobody else may have had a hand in it.
        found = folder.lstat()
        if (
            found.st_uid == os.geteuid()
            and stat.S_ISDIR(found.st_mode)
            and not found.st_mode & 0o77
        ):
            return folder
        return temporary_folder(f"{_NAME}-")
    except OSError:  # Nothing at all can be written, and all who try will learn that.
        return Path(os.devnull)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once it is complete."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
