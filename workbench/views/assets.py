"""Our code for the browser."""

import re
from importlib.resources import files

# Each module comes after those that it imports.
_SHARED = (
    "format",
    "dom",
    "columns",
    "machine",
    "tooltip",
    "lanes",
    "timeline",
    "controls",
    "view",
)


def text(name: str, package: str = "workbench.views") -> str:
    return (files(package) / name).read_text("utf-8")


def script(package: str, *modules: str) -> str:
    """Join the shared modules and those of `package`, which have no address to be imported from."""
    parts = [text(f"{name}.js") for name in _SHARED]
    parts += [text(f"{name}.js", package) for name in modules]
    return re.sub(r'^import .* from "[\w./]+\.js";\n', "", "\n".join(parts), flags=re.MULTILINE)
