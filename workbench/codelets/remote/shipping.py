"""Making a variant ready for a remote worker, which has none of this process's objects."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from workbench.codelets.calling.argument_types import Usage
from workbench.codelets.compiled.jit import NumbaVariant
from workbench.codelets.compiled.numba_cuda import NumbaCudaVariant
from workbench.codelets.host_c.variant import HostVariant
from workbench.codelets.parameters import NO_DEFAULT, Parameter
from workbench.codelets.python.functions import FunctionVariant
from workbench.codelets.python.watching import Watch
from workbench.codelets.remote import shipped
from workbench.devices.remote.code import Code
from workbench.errors import NoWorkerError

Sent: TypeAlias = FunctionVariant | HostVariant


class Unsendable(NoWorkerError):
    """A variant or a call holds something that cannot leave this process."""


class Parcel(NamedTuple):
    """A variant's code, and for one that is compiled, what its entry expects."""

    code: Code
    entry: Any = None


def pack(variant: Sent, usage: Usage) -> Parcel:
    if isinstance(variant, HostVariant):  # The worker compiles it for its own processor.
        sources = variant.loaded(usage), variant.entry_source(usage)
        return Parcel(Code.of(partial(shipped.build_c, *sources)), variant.compile_for_cpu(usage))
    entry: Any = None
    usage = variant.sees(usage)
    # A reducer holds codelets, and so does a layout. The worker needs neither.
    plain = Usage(
        {name: _plain(p) for name, p in usage.parameters.items()}, usage.types, usage.facts
    )
    if shared := variant.watch.shared:
        raise Unsendable(
            f"The {variant.title} of {variant.name} changes {shared[0]!r}, and on a remote worker "
            "that change would be lost. Write results to an argument, and keep a cache with "
            "`functools.cache`."
        )
    twin: Any = copy.copy(variant)
    twin.parameters, twin.layouts = list(map(_plain, variant.parameters)), {}
    twin.own_parameters, twin.constants = list(map(_plain, variant.own_parameters)), {}
    vars(twin).pop("last_usage", None)
    vars(twin).update(
        _built=None, _entries={}, key=variant.key, watch=Watch(copies=variant.watch.copies)
    )
    if isinstance(variant, NumbaVariant):
        # Compiling it here too gives its errors at the call.
        entry = variant.compile(usage)
        build = partial(shipped.build_numba, twin, plain, list(entry.strided))
    elif isinstance(variant, NumbaCudaVariant):
        entry, build = variant.interface(usage), partial(shipped.build_numba_cuda, twin, plain)
    else:  # Only the built-in assignment has an entry, which is the engine's own.
        build = partial(shipped.build_assignment if variant.entry else shipped.build_function, twin)
    try:
        return Parcel(Code.of(build), entry)
    except Exception as error:
        raise Unsendable(
            f"The {variant.title} of {variant.name} cannot be sent to a remote worker, since it "
            f"uses something that cannot be pickled ({error}). Make that inside the function."
        ) from None


def _plain(parameter: Parameter) -> Parameter:
    return replace(parameter, reducer=None, default=NO_DEFAULT)
