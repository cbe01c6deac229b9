"""The variants of one codelet, and whether they fit each other."""

import warnings
from collections.abc import Mapping, Sequence

from workbench.codelets.c.variant import CVariant
from workbench.codelets.definition import check_on_devices
from workbench.codelets.parameters import Misfit, Parameter, filled, merge
from workbench.codelets.variant import Variant
from workbench.engine.constants import ANY_COPY
from workbench.errors import CompileError


class Variants:
    """Those that it is made with are known to fit each other."""

    def __init__(
        self, parameters: Sequence[Parameter] = (), active: Sequence[Variant] = ()
    ) -> None:
        # By target and label, in the order in which each was first defined.
        self.defined = {(variant.target, variant.label): variant for variant in active}
        self.parameters, self.active = parameters, list(active)

    def replace(self, twins: Mapping[Variant, Variant]) -> None:
        """Put in the place of some variants what they have become, since their globals changed."""
        defined = {key: twins.get(variant, variant) for key, variant in self.defined.items()}
        active = [twins.get(variant, variant) for variant in self.active]
        for old, new in twins.items():
            if list(old.declared()) != list(new.declared()):
                self.parameters = _merge([v for v in defined.values() if v in active], blame=new)
        self.defined, self.active = defined, active

    def add(self, variant: Variant) -> None:
        """Take `variant` in, or raise and change nothing."""
        key = (variant.target, variant.label)
        defined = {**self.defined, key: variant}
        replaced = self.defined.get(key)
        order = list(defined.values())
        if replaced is not None and replaced in self._declarers():
            fitting, set_aside = self._fit_around(variant, order)
        else:
            fitting, set_aside = [v for v in order if v is variant or v in self.active], []
        parameters = _merge(fitting, blame=variant)
        if isinstance(variant, CVariant) and variant.checked_at_once:
            check_on_devices(variant, parameters)
        # Where one kind of device has several variants, the one defined last is preferred.
        by_age = [v for v in (*self.active, *fitting) if v in fitting and v is not variant]
        self.defined, self.active = defined, [*dict.fromkeys(by_age), variant]
        self.parameters = parameters
        for message in set_aside:
            warnings.warn(message, stacklevel=5)

    def _declarers(self) -> list[Variant]:
        """Return the variants that gave the parameters their order, and their modes."""
        active = [variant for variant in self.defined.values() if variant in self.active]
        explicit = [v for v in active if any(parameter.explicit for parameter in v.declared())]
        return [*active[:1], *explicit[:1]]

    def _fit_around(
        self, variant: Variant, order: list[Variant]
    ) -> tuple[list[Variant], list[str]]:
        fitting, messages = [variant], []
        for other in order:
            trial = [v for v in order if v in fitting or v is other]
            try:
                _merge(trial, blame=other)
                fitting = trial
            except CompileError as error:
                if other is not variant and other in self.active:
                    messages.append(f"{error}\nIt is set aside until it fits, or is defined again.")
        return fitting, messages


def _merge(variants: list[Variant], blame: Variant) -> tuple[Parameter, ...]:
    alone = [variant.declared() for variant in variants]
    try:
        parameters = merge([variant.declared(alone) for variant in variants])
    except Misfit as misfit:
        culprit = variants[misfit.index]
        if culprit is blame:
            raise blame.error(f"It does not fit: {misfit}", misfit.line) from None
        raise blame.error(f"With it, the {culprit.title} would not fit: {misfit}") from None
    arrays = [parameter.name for parameter in parameters if parameter.mode]
    scalars = [parameter.name for parameter in parameters if not parameter.mode]
    if problem := blame.rules.problem(
        lambda name: name in scalars or bool(filled(name, arrays)) or blame.macro(name) is not None
    ):
        raise blame.error(problem)
    plain = [p.name for p in parameters if p.mode and not p.is_list and not p.mode & ANY_COPY]
    for variant in variants:
        if unfit := [name for name in variant.layouts if name not in plain]:
            raise blame.error(
                f"The {variant.title} gives a layout for {unfit[0]!r}, but only {plain} can have "
                "one: arrays that are neither lists nor reduced nor scratch."
            )
    return parameters
