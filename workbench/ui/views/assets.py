"""Our code for the browser."""

import posixpath
import re
from importlib.resources import files

_FOLDER = files("workbench.ui")
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "([\w./]+\.js)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async function|function|class|const) (\w+))", re.MULTILINE)


def text(path: str) -> str:
    """Return a file of `ui`, such as `views/view.css`."""
    return _FOLDER.joinpath(*path.split("/")).read_text("utf-8")


def styles() -> str:
    names = [file.name for file in (_FOLDER / "views").iterdir() if file.name.endswith(".css")]
    return "\n".join(text(f"views/{n}") for n in sorted(names, key=lambda n: (n != "view.css", n)))


def script(entry: str) -> str:
    """Join a module and all that it imports, since none has an address to be imported from."""
    bodies: dict[str, str] = {}

    def link(path: str) -> str:
        def resolve(found: re.Match[str]) -> str:
            other = posixpath.normpath(posixpath.join(posixpath.dirname(path), found[2]))
            if other not in bodies:
                body = link(other)
                names = ", ".join(name for _, name in _EXPORT.findall(body))
                body = _EXPORT.sub(r"\1", body)
                bodies[other] = (
                    f'modules["{other}"] = (() => {{\n{body}return {{ {names} }};\n}})();'
                )
            return f'const {found[1]} = modules["{other}"];'

        return _IMPORT.sub(resolve, text(path))

    main = link(entry)
    return "\n".join(["const modules = {};", *bodies.values(), main])
