"""The function that the engine calls for a translated variant on the CPU."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numba

from workbench.basics.native import address_of, cached, digest
from workbench.codelets.calling.argument_types import ArrayType, Parts, Usage
from workbench.codelets.compiled import jit, strides
from workbench.codelets.compiled.arguments import array_at, scalar_at
from workbench.codelets.parallel.host.llvm_code import Code, kernel_of
from workbench.codelets.parallel.tree import Program
from workbench.codelets.python.fingerprints import fingerprint
from workbench.engine.language.primitives import WORD

_FILES = sorted(Path(__file__).parents[1].rglob("*.py"))
OWN_CODE = hashlib.sha256(b"".join(map(Path.read_bytes, _FILES))).hexdigest()


class Kind(NamedTuple):
    """How the code is written, and the arrays that it takes after those of the task."""

    name: str
    code: type[Code]
    more: Sequence[Any] = ()


PLAIN = Kind("plain", Code)


def accesses_of(usage: Usage) -> list[Any]:
    """Return the argument, and the buffer of it, that each access of a task is."""
    return [
        (name, part)
        for name, given in usage.types.items()
        if isinstance(given, ArrayType | Parts)
        for part in (given.names if isinstance(given, Parts) else [None])
    ]


def compile_entry(
    variant: jit.NumbaVariant, program: Program, usage: Usage, kind: Kind, details: object
) -> jit.Entry:
    """`details` is all that decides the program, beside the variant's function."""
    accesses, scalars = accesses_of(usage), list(program.scalars.values())
    strided = [a.origin[0] for a in program.arrays if a.origin and a.shape[1:] and not a.origin[1]]
    calls = list[tuple[str, Any]]()
    for array in program.arrays:
        element, ndim = numba.from_dtype(array.dtype), len(array.shape)
        dense = numba.types.Array(element, ndim, "C")
        given = strides.Rows(element, ndim, False) if array.name in strided else dense
        calls.append((f"array_at(accesses, {accesses.index(array.origin)}", given))
    word = 0
    for _, dtype in scalars:
        calls.append((f"scalar_at(scalars, {word}", numba.from_dtype(dtype)))
        word -= -dtype.itemsize // WORD
    calls += [(f"array_at(accesses, {len(accesses) + k}", each) for k, each in enumerate(kind.more)]
    parts, persists = fingerprint(variant.snapshot)
    declared = [(p.name, p.mode, p.dtype, repr(p.spelling)) for p in usage.parameters.values()]
    own = [(p.name, p.dtype, repr(p.spelling)) for p in variant.parameters]
    key = digest(jit.OWN_CODE, OWN_CODE, parts, details, declared, own)

    def build() -> tuple[Sequence[Any], bool]:
        # The code outlives this run of its cell, so it knows places only within functions.
        failures = [each._replace(place=variant.stand_in(*each.place)) for each in program.failures]
        fastmath = bool(variant.snapshot.options().get("fastmath"))
        kernel = kernel_of(replace(program, failures=failures), kind.code, fastmath=fastmath)
        names = {f"kind{at}": given for at, (_, given) in enumerate(calls)}
        names |= {"kernel": kernel, "array_at": array_at, "scalar_at": scalar_at}
        values = "".join(f"{call}, kind{at}), " for at, (call, _) in enumerate(calls))
        return [
            jit.compile_source(f"def entry(accesses, scalars): kernel(({values}))", names, key)
        ], True

    (result,), _ = cached(key, build, persist=persists)
    address = address_of(result.library, result.fndesc.llvm_func_name)
    return jit.Entry(address, scalars, False, strided, kind is PLAIN)
