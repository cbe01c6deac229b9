"""A codelet as JSON, and back."""

import inspect
import types
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from workbench.basics.places import place
from workbench.codelets.c.variant import CVariant
from workbench.codelets.calling.caller import Caller
from workbench.codelets.definition import make_variant
from workbench.codelets.layouts import SOA
from workbench.codelets.parameters import Parameter
from workbench.codelets.python.functions import FunctionVariant
from workbench.codelets.scalars import declared_dtype
from workbench.codelets.source import Source
from workbench.codelets.structures import Group, Structure
from workbench.codelets.variant import KIND_OF_TARGET, Unfit, Variant
from workbench.errors import RerunError
from workbench.runs.reruns.program import Definition

Coder = Callable[..., Any]

_PARAMETER_FIELDS = (
    *("name", "mode", "explicit", "is_list", "dtype", "spelling"),
    *("default", "const", "written_at", "reducer"),
)

REMEDY = (
    "Make it inside the kernel, or as a global of a module that the new process can import. The "
    "run that `wb.record` gave can still be rerun as it is."
)


class Unstorable(Exception):
    """Says what cannot be stored, and why."""


def describe(codelet: Definition | Caller, encode: Coder) -> dict[str, Any]:
    """A variant that cannot be stored is missed only where it could have run."""
    variants = []
    for variant in [each for each in codelet.variants if not isinstance(each, Unfit)]:
        try:
            described = _describe_variant(variant, encode)
        except Unstorable as error:
            described = {"missing": str(error)}
        variants.append({"target": variant.target, "title": variant.title, **described})
    parameters = [_describe_parameter(each, encode) for each in codelet.parameters]
    return {"name": codelet.name, "parameters": parameters, "variants": variants}


def _describe_parameter(parameter: Parameter, encode: Coder) -> dict[str, Any]:
    spelling = parameter.spelling
    if spelling is not None and not isinstance(spelling, str):  # It may be any annotation.
        plain = isinstance(spelling, type) and declared_dtype(spelling) is not None
        spelling = (
            spelling if plain else object if parameter.dtype is None else parameter.dtype.type
        )
    kept = replace(parameter, spelling=spelling)
    role = f"the parameter {parameter.name!r}"
    return {name: encode(getattr(kept, name), role) for name in _PARAMETER_FIELDS}


def _describe_variant(variant: Variant, encode: Coder) -> dict[str, Any]:
    settings: dict[str, Any] = {"label": variant.label, **variant.rules._asdict()}
    settings["layouts"] = {n: "soa" if way is SOA else way for n, way in variant.layouts.items()}
    described: dict[str, Any] = {"text": variant.text, "key": variant.key}
    if isinstance(variant, CVariant):
        settings |= {"modes": dict(variant.given_modes), "build_options": variant.unit.options}
        described |= {"file": place(variant.filename), "kernel": variant.full_name}
    else:
        assert isinstance(variant, FunctionVariant)
        settings |= {} if variant.bounds_check else {"bounds_check": False}
        described |= {"translates": True} if getattr(variant, "is_parallel", False) else {}
        described |= {
            "function": encode(variant.snapshot),
            "parameters": [_describe_parameter(each, encode) for each in variant.own_parameters],
            "keyword_only": variant.keyword_only,
        }
    if variant.structures:
        known = variant.constants if isinstance(variant, CVariant) else variant.snapshot.globals
        described["structures"] = {n: _outline(s, encode) for n, s in variant.structures.items()}
        described["constants"] = {name: encode(known[name], name) for name in variant.constants}
    return {**described, "settings": {name: encode(value) for name, value in settings.items()}}


def _outline(structure: Structure, encode: Coder) -> Any:
    if isinstance(structure, str):
        return structure
    return [encode(structure.kind), *(_outline(item, encode) for item in structure.items)]


def _structure(outline: Any, decode: Coder) -> Structure:
    if isinstance(outline, str):
        return outline
    return Group(decode(outline[0]), tuple(_structure(item, decode) for item in outline[1:]))


def rebuild(described: dict[str, Any], decode: Coder, kinds: Collection[str]) -> Definition:
    """Return the codelet, with its variants for these kinds of device."""
    name, variants = described["name"], []
    wanted = [
        each
        for each in described["variants"]
        if KIND_OF_TARGET[each["target"]] in kinds or each.get("translates")
    ]
    # With none, a call can still say which variants there are.
    for each in wanted or described["variants"]:
        what = f"The {each['title']} of {name}"
        if "missing" in each:
            raise RerunError(f"{what} was saved without {each['missing']}. {REMEDY}")
        try:
            variants.append(_rebuild_variant(each, name, decode))
        except RerunError:
            raise
        except Exception as error:
            raise RerunError(
                f"{what} cannot be made again here. {type(error).__name__}: {error}\nIt needs the "
                "modules and packages that it had when it was recorded."
            ) from error
    return Definition(name, _parameters(described["parameters"], decode), variants)


def _parameters(described: list[dict[str, Any]], decode: Coder) -> list[Parameter]:
    return [Parameter(**{key: decode(value) for key, value in p.items()}) for p in described]


def _rebuild_variant(described: dict[str, Any], name: str, decode: Coder) -> Variant:
    settings = {key: decode(value) for key, value in described["settings"].items()}
    if "kernel" in described:
        file = f"{described['file']} (recorded)"
        given, own_name = Source.named(file, described["text"]), described["kernel"]
    else:
        parameters = _parameters(described["parameters"], decode)
        given = _annotated(decode(described["function"]), parameters, described["keyword_only"])
        own_name = name
    variant = make_variant(described["target"], given, own_name, {}, check=False, **settings)
    if "structures" in described:
        assert isinstance(variant, CVariant | FunctionVariant)
        structures = {n: _structure(each, decode) for n, each in described["structures"].items()}
        constants = {key: decode(each) for key, each in described["constants"].items()}
        variant = variant.specialised(structures, constants)
    variant.name, variant.text = name, described["text"]
    # So it keeps the durations that have been learned for it.
    if not described["key"].startswith("~"):
        variant.key = described["key"]
    return variant


def _annotated(given: Any, parameters: list[Parameter], keyword_only: int) -> Any:
    """Return a twin of a function, or of a jitted one, that declares these parameters."""
    function = getattr(given, "py_func", given)
    if function.__code__.co_argcount - len(function.__defaults__ or ()) > len(parameters):
        raise TypeError(f"The installed {function.__name__} takes more parameters than it did.")
    twin: Any = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    twin.__kwdefaults__, declared = function.__kwdefaults__, []
    for index, each in enumerate(parameters):
        by_name = index >= len(parameters) - keyword_only
        kind = (
            inspect.Parameter.KEYWORD_ONLY if by_name else inspect.Parameter.POSITIONAL_OR_KEYWORD
        )
        annotation = each.declared or each.spelling or inspect.Parameter.empty
        annotation = types.GenericAlias(list, annotation) if each.is_list else annotation
        declared.append(
            inspect.Parameter(each.name, kind, default=each.default, annotation=annotation)
        )
    twin.__signature__ = inspect.Signature(declared)
    if given is function:
        return twin
    return _Jitted(twin, given)


class _Jitted:
    """All that a snapshot takes of a jitted function."""

    def __init__(self, function: Any, like: Any) -> None:
        self.py_func, self.targetoptions = function, like.targetoptions
        self.locals, self._can_compile = getattr(like, "locals", {}), like._can_compile
        self.nopython_signatures = like.nopython_signatures
