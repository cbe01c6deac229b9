"""Make a virtual environment with this checkout in it, and with what this machine calls for.

Usage: `python3 scripts/set_up.py FOLDER`. Running it again brings the environment up to date.
It keeps to the syntax of old versions of Python, so that it can tell them that they are too old.
"""

import importlib.util
import platform
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OLDEST_PYTHON = (3, 11)

# The installed package knows how to look at the machine.
MACHINE_EXTRAS = """
from workbench.devices import detection
cuda = detection.cuda_driver_version() or 0
if cuda >= 12:
    print("cuda12" if cuda == 12 else "cuda13")
"""
COMPILE_ENGINE = "from workbench.engine.binding import store_bitcode; store_bitcode()"


def create(folder: Path) -> None:
    if sys.version_info < OLDEST_PYTHON:
        sys.exit(
            f"Codelet Workbench needs Python 3.11 or later, but {sys.executable} is "
            f"{platform.python_version()}. Name a newer one, as in `make lab PYTHON=python3.12`."
        )
    # Debian and Ubuntu have `venv` without the part that puts pip in an environment.
    if importlib.util.find_spec("ensurepip") is None:
        package = f"python{sys.version_info.major}.{sys.version_info.minor}-venv"
        sys.exit(
            f"{sys.executable} cannot make a virtual environment, since it lacks `ensurepip`. "
            f"On Debian or Ubuntu, run `sudo apt install {package}` and try again."
        )
    say(f"Making a virtual environment in {folder}")
    venv.create(folder, symlinks=True, with_pip=True)


def install(python: Path, extras: str) -> None:
    say(f"Installing the package with [{extras}]; the first time, this takes a minute or two")
    pip = [str(python), "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.check_call([*pip, "install", "--editable", f"{ROOT}[{extras}]"])


def say(message: str) -> None:
    print(f"==> {message}", flush=True)


def set_up(folder: Path) -> None:
    python = folder / "bin/python"
    if not (python.exists() and (folder / "bin/pip").exists()):
        create(folder)
    install(python, "lab")
    extras = subprocess.check_output([str(python), "-c", MACHINE_EXTRAS]).decode().split()
    if extras:
        install(python, ",".join(extras))
    say("Compiling the engine")
    subprocess.check_call([str(python), "-c", COMPILE_ENGINE])
    say("Devices")
    subprocess.check_call([str(python), "-m", "workbench", "devices"])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        set_up(Path(sys.argv[1]))
    except subprocess.CalledProcessError:
        sys.exit("The set-up failed, for the reason above. It is safe to run it again.")
