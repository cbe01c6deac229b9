"""Strategies that spoil a good file a little, so that a reader gets far into it."""

import copy

from hypothesis import strategies as st

_ODD = [None, True, [], {}, [[]], "", "host", "disk", "\ud800", 0.5, 1e300, float("nan"), 10**400]
_NUMBERS = [0, -1, 1, 2, 3, 2**15, 2**40, 2**63 - 1]


def put(document, place, value):
    """Set the value at a place such as "nodes 1 name"."""
    *steps, last = place.split()
    for step in steps:
        document = document[int(step) if isinstance(document, list) else step]
    document[int(last) if isinstance(document, list) else last] = value


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


@st.composite
def mutated_json(draw, document):
    document = copy.deepcopy(document)
    for _ in range(draw(st.integers(1, 2))):
        places = list(_places(document))
        parent, key = places[draw(st.integers(0, len(places) - 1))]
        alike = [p[k] for p, k in places if type(p[k]) is type(parent[key])]
        if type(parent[key]) in (int, float):
            alike = _NUMBERS
        if values := draw(st.sampled_from([alike, alike, _ODD, None])):
            parent[key] = copy.deepcopy(draw(st.sampled_from(values)))
        else:
            del parent[key]
    return document


@st.composite
def mutated_bytes(draw, data):
    data = bytearray(data)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        new = draw(st.binary(max_size=4) | st.sampled_from([b"-", b"9" * 25, b"nan", b"\n", b"0"]))
        data[at : at + draw(st.sampled_from([len(new), len(new), 0, 7]))] = new
    return bytes(data)
