"""The text under which the durations of calls with like arguments are learned together."""

import functools
import hashlib
import itertools
from typing import Any

import numpy as np

_LONGEST = 120


@functools.lru_cache(maxsize=4096)
def footprint(*arrays: tuple[np.dtype[Any], tuple[int, ...]] | str) -> str:
    """Return text such as `f8[64,64]*2 i4[64]`, from dtypes with shapes, or from ready words."""
    words = []
    for array, alike in itertools.groupby(arrays):
        word = array if isinstance(array, str) else _word(*array)
        count = len(list(alike))
        words.append(word if count == 1 else f"{word}*{count}")
    text = " ".join(words)
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 17]}#{short_hash(text)}"


def _word(dtype: np.dtype[Any], shape: tuple[int, ...]) -> str:
    return f"{dtype.str[1:]}[{','.join(map(str, shape))}]"


def short_hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
