"""Text for a terminal, which would obey the control characters in a file's names."""

from workbench.basics.grids import printable


def harmless(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
