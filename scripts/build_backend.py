"""setuptools, but a wheel also brings the engine's bitcode, which takes half a minute to make."""

import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Any

from setuptools import build_meta

build_sdist, build_editable = build_meta.build_sdist, build_meta.build_editable
STORE_BITCODE = "from workbench.engine.binding import store_bitcode; store_bitcode()"


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return list(tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"])


def build_wheel(*args: Any, **options: Any) -> str:
    subprocess.check_call([sys.executable, "-B", "-c", STORE_BITCODE])
    return str(build_meta.build_wheel(*args, **options))
