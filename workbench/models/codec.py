"""Dataclasses to JSON and back, by their annotations. Reading accepts nothing else.

A field that a file lacks takes its default, so adding one with a default keeps old files readable.
"""

import dataclasses
import json
import operator
import re
import reprlib
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, get_args, get_origin, get_type_hints

from workbench.errors import RunFileError

_KEY = re.compile(r"0|-?[1-9][0-9]{0,18}")


class MismatchError(ValueError):
    """A value is not what its annotation says. The message leads to it, as in `nodes[1].name`."""

    place = ""

    def __str__(self) -> str:
        return f"{self.place.lstrip('.') or 'it'} {self.args[0]}"


class Field(NamedTuple):
    annotation: Any
    required: bool = True


class Codec(NamedTuple):
    """`encode` gives what `json.dumps` takes, and `decode` takes what `parse` gives."""

    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


def parse(text: bytes) -> Any:
    """As `json.loads`, but a repeated key is an error, and every error is a `ValueError`."""
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise ValueError("its JSON is nested too deeply") from None


def take_version(header: Any, name: str, latest: int, path: Path) -> int:
    """Remove `format` and `version` from a file's parsed header, and return the version."""
    if not isinstance(header, dict) or header.pop("format", None) != name:
        raise ValueError(f"its format is not {name!r}")
    version = header.pop("version", None)
    if type(version) is not int or version < 1:
        raise ValueError(f"its version is {reprlib.repr(version)}")
    if version > latest:
        raise RunFileError(
            f"{path} has format version {reprlib.repr(version)}, and this workbench reads up to "
            f"{latest}. Upgrade codelet-workbench."
        )
    return version


def fields_of(cls: Any) -> dict[str, Field]:
    hints, missing = get_type_hints(cls), dataclasses.MISSING
    return {
        field.name: Field(hints[field.name], field.default is field.default_factory is missing)
        for field in dataclasses.fields(cls)
    }


def record(fields: Mapping[str, Field]) -> Codec:
    """Return the codec of a dict with these keys. Decoding leaves out those that are absent."""
    codecs = {name: of(field.annotation) for name, field in fields.items()}
    required = {name for name, field in fields.items() if field.required}

    def decode(data: Any) -> dict[str, Any]:
        if type(data) is not dict:
            _refuse("an object", data)
        if unknown := data.keys() - codecs.keys():
            raise MismatchError(f"has {min(unknown)!r:.40}, which is none of {', '.join(codecs)}")
        if absent := required - data.keys():
            raise MismatchError(f"lacks {min(absent)!r}")
        values = _decode_all(map(codecs.__getitem__, data), data.items(), ".{}")
        return dict(zip(data, values, strict=True))

    return Codec(lambda values: {key: c.encode(values[key]) for key, c in codecs.items()}, decode)


@cache
def of(annotation: Any) -> Codec:
    """Return the codec of a plain type, a dataclass, or a tuple, mapping or optional of those."""
    if annotation in _PLAIN:
        return _PLAIN[annotation]
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is tuple:
        return _tuple(parts)
    if origin is Mapping:
        return _mapping(*parts)
    if parts[1:] == (type(None),):
        encode, decode = of(parts[0])
        return Codec(
            lambda value: None if value is None else encode(value),
            lambda data: None if data is None else decode(data),
        )
    inner = record(names := fields_of(annotation))
    return Codec(
        lambda value: inner.encode({name: getattr(value, name) for name in names}),
        lambda data: annotation(**inner.decode(data)),
    )


def _tuple(parts: tuple[Any, ...]) -> Codec:
    length = None if parts[-1] is ... else len(parts)
    codecs = repeat(of(parts[0])) if length is None else [of(part) for part in parts]

    def decode(data: Any) -> tuple[Any, ...]:
        if type(data) is not list or length not in (None, len(data)):
            _refuse("a list" if length is None else f"a list of {length}", data)
        return tuple(_decode_all(codecs, enumerate(data), "[{}]"))

    return Codec(lambda values: [c.encode(v) for c, v in zip(codecs, values, strict=False)], decode)


def _mapping(key_type: type, value_type: Any) -> Codec:
    codec, key_codec = of(value_type), of(key_type)

    def decode_key(key: str) -> Any:
        if key_type is int and not _KEY.fullmatch(key):
            raise MismatchError(f"has the key {key!r:.40}, which is no whole number")
        return key_codec.decode(key_type(key))

    def decode(data: Any) -> dict[Any, Any]:
        if type(data) is not dict:
            _refuse("an object", data)
        values = _decode_all(repeat(codec), data.items(), "[{:.40}]")
        return dict(zip(map(decode_key, data), values, strict=True))

    return Codec(lambda values: {str(k): codec.encode(v) for k, v in values.items()}, decode)


def _decode_all(codecs: Iterable[Codec], items: Iterable[tuple[Any, Any]], step: str) -> list[Any]:
    values = []
    for codec, (key, data) in zip(codecs, items, strict=False):
        try:
            values.append(codec.decode(data))
        except MismatchError as error:
            error.place = step.format(key) + error.place
            raise
    return values


def _exactly(what: str, *types: type) -> Callable[[Any], Any]:
    return lambda data: data if type(data) in types else _refuse(what, data)


def _integer(data: Any) -> int:
    if type(data) is not int or not -(2**63) <= data < 2**63:
        _refuse("a whole number of 64 bits", data)
    return data


def _number(data: Any) -> float:
    if type(data) not in (int, float) or not abs(data) <= sys.float_info.max:
        _refuse("a finite number", data)
    return float(data)


def _refuse(what: str, data: Any) -> NoReturn:
    raise MismatchError(f"should be {what}, not {reprlib.repr(data):.80}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data = dict(pairs)
    if len(data) < len(pairs):
        repeated = next(key for key, _ in pairs if data.pop(key, ...) is ...)
        raise ValueError(f"it gives {repeated!r:.40} twice")
    return data


_PLAIN: dict[Any, Codec] = {
    str: Codec(str, _exactly("text", str)),
    bool: Codec(bool, _exactly("true or false", bool)),
    int: Codec(int, _integer),
    float: Codec(float, _number),
    # A label, such as a tag. Nothing computes with it, so a number may have any size.
    str | int: Codec(
        lambda value: value if isinstance(value, str) else operator.index(value),
        _exactly("text or a whole number", str, int),
    ),
}
