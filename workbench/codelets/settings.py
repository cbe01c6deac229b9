"""Settings that are given per parameter, as text."""

import re


def parse_pairs(text: str, what: str, example: str) -> dict[str, str]:
    """Return the names and values in text such as `y=W, z=RW`."""
    pairs = [item.partition("=") for item in re.split(r"[,\s]+", text.strip())]
    if not all(name and value for name, _, value in pairs):
        raise ValueError(f"{what} are written like `{example}`, not `{text}`.")
    return {name: value for name, _, value in pairs}
