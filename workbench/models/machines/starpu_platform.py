"""StarPU's description of a machine for SimGrid: the cards' names and sizes, and shared links."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn
from xml.parsers import expat

from workbench.models.machine_checks import HUGE
from workbench.models.machines.starpu_lines import contents, refuse

_RATE = re.compile(r"(\d+\.?\d*(?:[eE][-+]?\d+)?)(?:(?:([kKMGT])(i?))?([Bb])ps)?")


@dataclass
class Platform:
    """Hosts and links go by their ids, such as `CUDA0`, `RAM` and `Host`."""

    hardware: dict[str, str] = field(default_factory=dict)
    memory: dict[str, int] = field(default_factory=dict)
    # In bytes per second. It is 0 for a link that limits nothing.
    bandwidths: dict[str, float] = field(default_factory=dict)
    routes: dict[tuple[str, str], list[str]] = field(default_factory=dict)


def read(path: Path) -> Platform:
    return _Reader(path).platform


class _Reader:
    def __init__(self, path: Path) -> None:
        self.platform, self._path = Platform(), path
        self._open: list[tuple[str, dict[str, str]]] = []
        self._route: list[str] = []
        self._used: dict[str, int] = {}
        # Expat fetches nothing by itself, and with no entity declared nothing can expand.
        self._parser = parser = expat.ParserCreate()
        parser.EntityDeclHandler = lambda *_: self._refuse("it declares an entity")
        parser.StartElementHandler = self._start
        parser.EndElementHandler = lambda _: self._open.pop()
        text = contents(path)
        try:
            # The files are in ASCII, so a declared encoding could only get in the way.
            parser.Parse(text.decode("utf-8-sig", errors="replace"), True)
        except expat.ExpatError as error:
            refuse(path, error.lineno, f"its XML is malformed ({expat.ErrorString(error.code)})")
        for name, line in self._used.items():
            if name not in self.platform.bandwidths:
                refuse(path, line, f"a route uses the link {name!r:.60}, which is not described")

    def _refuse(self, problem: str) -> NoReturn:
        refuse(self._path, self._parser.CurrentLineNumber, problem)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        def need(name: str) -> str:
            if name not in attributes:
                self._refuse(f"<{tag}> has no {name}")
            return attributes[name]

        parent, of_parent = self._open[-1] if self._open else ("", {})
        self._open.append((tag, attributes))
        if not parent and tag != "platform":
            self._refuse(f"it is a <{tag:.40}> and no <platform>")
        elif tag == "prop" and parent == "host":
            self._note_property(of_parent.get("id", ""), need("id"), need("value"))
        elif tag == "link":
            rate = self._rate(need("bandwidth"))
            is_shared = attributes.get("sharing_policy") != "FATPIPE"
            self.platform.bandwidths[need("id")] = rate if is_shared else 0.0
        elif tag == "route":
            self._route = self.platform.routes[need("src"), need("dst")] = []
            if attributes.get("symmetrical", "YES").upper() != "NO":
                self.platform.routes.setdefault((need("dst"), need("src")), self._route)
        elif tag == "link_ctn" and parent == "route":
            self._route.append(need("id"))
            self._used.setdefault(need("id"), self._parser.CurrentLineNumber)

    def _note_property(self, host: str, name: str, value: str) -> None:
        if name == "model":
            self.platform.hardware[host] = value
        elif name == "memsize":
            if not re.fullmatch(r"\d{1,18}", value):
                self._refuse(f"{value!r:.40} is not a number of bytes")
            self.platform.memory[host] = int(value)

    def _rate(self, text: str) -> float:
        rate = -1.0
        if found := _RATE.fullmatch(text):
            scale = (1024 if found[3] else 1000) ** " KMGT".index((found[2] or " ").upper())
            rate = float(found[1]) * scale / (8 if found[4] == "b" else 1)
        if rate != 0 and not 1 <= rate <= HUGE:
            self._refuse(f"{text!r:.40} is not a bandwidth")
        return rate
