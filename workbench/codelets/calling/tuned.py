"""Giving a call the settings that `Codelet.tune` has found for its devices and its size.

A setting was seen to give the right results at one size only. At another, a kernel may need its
tile to divide a length, or its block to hold one, and nothing would fail if they did not. So only
a setting that cannot matter to the results goes to any size nearby.
"""

import contextlib
import copy
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from workbench.codelets.c.variant import CVariant
from workbench.codelets.calling.arguments import Arguments
from workbench.codelets.calling.cost_scalars import loop_bounds
from workbench.codelets.calling.launchers import launch_value, suits_any_block
from workbench.codelets.calling.plan import Plan
from workbench.codelets.compiled.numba_cuda import NumbaCudaVariant
from workbench.codelets.launch import LaunchRules
from workbench.codelets.remote.launchers import launcher_for
from workbench.codelets.variant import Variant
from workbench.devices.launch_limits import DEFAULT_BLOCKS
from workbench.errors import CompileError
from workbench.models.tunings import Setting, Tuned

# A setting serves lengths up to so many times longer or shorter.
_REACH = 8
# A kernel may multiply its macros by a constant, such as the 4 of `float4`, that divides this.
_CONSTANTS = 16


def tuned_plan(plan: Plan, values: Sequence[Any]) -> Plan:
    """Return the plan in which each node has the nearest setting that suits the call."""
    if not plan.tunings:
        return plan
    arguments, chosen = Arguments(plan, values), {}
    for node, entries in plan.tunings.items():
        own = place_of(arguments, node, plan.variants[node])
        alike = [e for e in entries if e[:3] == own[:3] and len(e.lengths) == len(own.lengths)]
        for each in sorted(alike, key=lambda e: math.prod(_ratios(e, own))):
            if max(_ratios(each, own), default=1) > _REACH:
                continue
            if not any(each.setting):
                break
            with contextlib.suppress(CompileError, TypeError, ValueError):
                if _suits(plan, node, values, each, own):
                    chosen[node] = each.setting
                    break
    return with_settings(plan, chosen) if chosen else plan


def place_of(arguments: Arguments, node: int, variant: Variant) -> Tuned:
    """Return what a setting for this call would be kept under."""
    plan, arrays = arguments.plan, [handle for handle, _ in arguments.handles]
    types = [f"{array.dtype.str[1:]}[{array.ndim}]" for array in arrays]
    lengths = [length for array in arrays for length in array.shape]
    scalars = (arguments.values[name] for name in _size_names(plan, variant))
    lengths += [min(abs(int(n)), 2**62) for n in scalars if isinstance(n, numbers.Integral)]
    make = plan.executor.machine.nodes[node].make
    return Tuned(make, variant.tuning_key, " ".join(types), tuple(lengths))


def with_settings(plan: Plan, settings: Mapping[int, Setting], mark: str = "") -> Plan:
    """Return its twin, whose variants' durations are learned under other keys, after `mark`."""
    if (key := (mark, *settings.items())) in plan.twins:
        return plan.twins[key]
    made = copy.copy(plan)
    made.variants, made.kernels = {**plan.variants}, {**plan.kernels}
    made.parcels, made.tunings, made.twins = {**plan.parcels}, {}, {}
    vars(made).pop("label", None)
    for node, setting in settings.items():
        own = plan.variants[node]
        twin = made.variants[node] = copy.copy(own.redefined(setting.defines))
        twin.rules = LaunchRules(block=setting.block or None).overriding(own.rules)
        twin.key, twin.verification = f"{mark}{own.key}+{setting}", own.verification
        twin.tuned_for = () if _is_harmless(own, setting) else _size_names(plan, own)
        if own in plan.parcels:
            made.parcels[twin] = plan.parcels[own]
        if isinstance(twin, CVariant) and setting.defines:
            if mismatch := twin.mismatch(plan.usage):
                raise TypeError(mismatch)
            device = plan.executor.device_at(node)
            made.kernels[node] = twin.compile(device, twin.sees(plan.usage))
    return plan.twins.setdefault(key, made)


def _size_names(plan: Plan, variant: Variant) -> list[str]:
    """Return the scalars that a setting may have to fit."""
    if not isinstance(variant, CVariant | NumbaCudaVariant):
        return []
    scalars = [name for name, parameter in plan.usage.parameters.items() if not parameter.mode]
    seen = {*variant.trace.names, *variant.rules.names(), *loop_bounds([variant])}
    return [name for name in scalars if name in seen or variant.trace.gap]


def _is_harmless(variant: Variant, setting: Setting) -> bool:
    """Given `threads` are rounded up to whole blocks with no look at what the extra ones do."""
    if not isinstance(variant, CVariant | NumbaCudaVariant):
        return True
    return not setting.defines and variant.rules.threads is None and suits_any_block(variant)


def _ratios(one: Tuned, other: Tuned) -> Iterator[float]:
    pairs = zip(one.lengths, other.lengths, strict=True)
    return (max(a, b, 1) / max(min(a, b), 1) for a, b in pairs)


def _suits(plan: Plan, node: int, values: Sequence[Any], tuned: Tuned, own: Tuned) -> bool:
    """Raise if it cannot be launched."""
    probe = copy.copy(with_settings(plan, {node: tuned.setting}))
    probe.reports = False
    launcher_for(arguments := Arguments(probe, values), node, LaunchRules())
    if _is_harmless(plan.variants[node], tuned.setting):
        return True
    span = _span(arguments, probe.variants[node], tuned.setting)
    # Both must be too long for one block to hold, and the new one as round as the old.
    return all(
        old == new or (min(old, new) >= span and not new % math.gcd(old, span))
        for old, new in zip(tuned.lengths, own.lengths, strict=True)
    )


def _span(arguments: Arguments, twin: Variant, setting: Setting) -> int:
    """Return a multiple of any length that one block is likely to work on."""
    block = twin.rules.sizes("block", partial(launch_value, arguments, twin), least=1)
    macros = {name: abs(int(twin.macro(name) or 0)) or 1 for name, _ in setting.defines}
    # Such as the elements that each thread takes.
    others = macros.keys() - LaunchRules(block=twin.rules.block).names()
    common = math.lcm(*(block or DEFAULT_BLOCKS[1]), *macros.values())
    return _CONSTANTS * common * math.prod(macros[name] for name in others)
