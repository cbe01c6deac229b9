"""Whether the workers have what the notebook has. Code and messages are pickles, so they must."""

import hashlib
import sys
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from workbench.basics import places

PACKAGE = "codelet-workbench"

# It is sent as text, since a worker may have neither the package nor this version of Python.
QUESTION = """
import sys
try:
    from workbench.devices.remote.installation import edition
    answer = [*edition(), ""]
except Exception as error:
    answer = ["%d.%d" % sys.version_info[:2], "", "", f"{type(error).__name__}: {error}"]
"""
ASK = f"(lambda names: exec({QUESTION!r}, names) or names['answer'])({{}})"


def edition() -> tuple[str, str, str]:
    """Return the versions of Python and of the package, and a digest of the code that travels."""
    try:
        version = metadata.version(PACKAGE)
    except metadata.PackageNotFoundError:
        version = "unknown"
    return f"{sys.version_info.major}.{sys.version_info.minor}", version, _DIGEST


def _digest() -> str:
    folders = (places.PACKAGE / "codelets", Path(__file__).parent)
    files = sorted(file for folder in folders for file in folder.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


# The files may change under a process that has loaded them.
_DIGEST = _digest()


def complaint(answers: Mapping[str, list[str]]) -> str | None:
    """Say what to install, given each worker's answer to `ASK` by its address."""
    python, version, digest = edition()
    faults: dict[str, list[str]] = {}
    for address, (their_python, their_version, their_digest, error) in answers.items():
        if their_python != python:
            fault = f"has Python {their_python}, and the notebook has {python}"
        elif error:
            fault = f"cannot import {PACKAGE} {version} ({error})"
        elif their_version != version:
            fault = f"has {PACKAGE} {their_version}, and the notebook has {version}"
        elif their_digest != digest:
            fault = f"has another build of {PACKAGE} {version} than the notebook"
        else:
            continue
        faults.setdefault(fault, []).append(address)
    if not faults:
        return None
    said = [
        f"The Dask worker at {first}{f', like {len(others)} more,' if others else ''} {fault}."
        for fault, (first, *others) in faults.items()
    ]
    if (on_disk := _digest()) != digest and any(on_disk in each for each in answers.values()):
        return (
            f"{' '.join(said)} The package's files have changed since the notebook imported them: "
            "restart Python, or the notebook's kernel."
        )
    return (
        f"{' '.join(said)} On the workers, run `pip install '{PACKAGE}[remote]=={version}'` with "
        f"Python {python}, from where the notebook's came, and start them again."
    )
