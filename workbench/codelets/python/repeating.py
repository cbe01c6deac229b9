"""Whether a variant draws random numbers that a second run of the same task would not."""

import dis
import functools
import inspect
import re
import types
import weakref
from collections.abc import Iterator

from workbench.codelets.python import bytecode, values
from workbench.codelets.python.functions import FunctionVariant
from workbench.codelets.variant import Variant

_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST")
# These modules have a generator of their own, or ask the system.
_MODULES = {"random", "secrets", "uuid"}
_FUNCTIONS = {"urandom", "getrandom", "uuid1", "uuid4", "SystemRandom", "rand", "randn"}
_MAKERS = re.compile(r"default_rng|Random|RandomState|SeedSequence|PCG64\w*|Philox|SFC64|MT19937")
_IN_C = re.compile(r"\b(s?rand|random|[dlm]rand48)\s*\(|\brandom_device\b")


_known = weakref.WeakKeyDictionary[Variant, bool]()


def runs_once(variant: Variant) -> bool:
    variant = getattr(variant, "origin", variant)  # A translation does what its function does.
    if variant.repeatable is not None:
        return not variant.repeatable
    if variant not in _known and isinstance(variant, FunctionVariant):
        _known[variant] = _draws(variant)
    elif variant not in _known:
        _known[variant] = bool(_IN_C.search(variant.text))
    return _known[variant]


def _draws(variant: FunctionVariant) -> bool:
    for value, _ in values.walk(list(variant.snapshot.values())):
        if isinstance(getattr(value, "__self__", value), values.GENERATORS):
            return True
    for member in variant.snapshot.family.values():
        bound = dict(zip(member.code.co_freevars, member.cells, strict=True)) | member.globals
        for (first, *rest), has_no_arguments in _chains(member.code):
            if _is_random(
                [*_own_name(bound.get(first), first).split("."), *rest], has_no_arguments
            ):
                return True
    return False


def _own_name(value: object, alias: str) -> str:
    if isinstance(value, types.ModuleType):
        return value.__name__
    if inspect.isroutine(value) or isinstance(value, type):
        is_maker = _MAKERS.fullmatch(value.__name__)
        return value.__name__ if is_maker else f"{value.__module__}.{value.__name__}"
    return alias


def _is_random(names: list[str], has_no_arguments: bool) -> bool:
    """A generator that the task seeds itself, or gets as an argument, repeats its numbers."""
    if _MAKERS.fullmatch(names[-1]):
        return has_no_arguments
    if names[0] == "workbench" or names[-1] == "Generator":
        return False
    is_of_library = names[0] in ("os", "posix", "torch", *_MODULES) and names[-1] in _FUNCTIONS
    return is_of_library or names[-1] == "rvs" or not _MODULES.isdisjoint(names[:-1])


@functools.lru_cache(maxsize=1024)
def _chains(code: types.CodeType) -> list[tuple[tuple[str, ...], bool]]:
    """Return each name with the attributes that follow it, and whether `()` follows those."""
    return [each for inner in bytecode.walk_code(code) for each in _chains_in(inner)]


def _chains_in(code: types.CodeType) -> Iterator[tuple[tuple[str, ...], bool]]:
    names: tuple[str, ...] = ()
    for step in dis.get_instructions(code):
        if names and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            names += (step.argval,)
        elif step.opname not in ("PUSH_NULL", "PRECALL", "EXTENDED_ARG"):
            if names:
                yield names, step.opname == "CALL" and not step.arg
            is_load = step.opname.startswith(_LOADS)
            names = (
                ((step.argval,) if type(step.argval) is str else step.argval[-1:])
                if is_load
                else ()
            )
