"""numba's bounds checks, made to say which array, which index and which line."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba.core import cgutils, ir, types
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering


class OutOfBounds(IndexError):
    """Its arguments are the array's name or "", the axis, the index and the axis's length."""

    def __str__(self) -> str:
        name, axis, index, length = self.args
        # numba has already added the length to a negative index.
        given = index - length if index < 0 else index
        return (
            f"Index {given} is outside axis {axis} of {repr(name) if name else 'an array'}, "
            f"which has length {length}. Take the loop's limits from that array's own shape, or "
            "pass a larger one."
        )


class _Lower(Lower):  # type: ignore[misc]
    def lower_inst(self, inst: Any) -> None:
        # numba has no hook for this. Its compiler's lock is held, so no other thread sees it.
        usual = cgutils.do_boundscheck
        cgutils.do_boundscheck = partial(self._check, usual, _indexed(inst))
        try:
            super().lower_inst(inst)
        finally:
            cgutils.do_boundscheck = usual

    def _check(
        self,
        usual: Callable[..., None],
        name: str,
        context: Any,
        builder: Any,
        index: Any,
        length: Any,
        axis: Any = None,
    ) -> None:
        if builder is not self.builder or not isinstance(axis, int):  # It is in numba's own code.
            usual(context, builder, index, length, axis)
            return
        with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", index, length)):
            context.call_conv.return_dynamic_user_exc(
                *(builder, OutOfBounds, (name, axis, index, length)),
                [None, None, types.intp, types.intp],
                loc=self.loc,
                func_name=self.func_ir.func_id.func_name,
            )


def _indexed(inst: Any) -> str:
    """Return the name of the variable that an instruction indexes, if it has one."""
    if isinstance(inst, ir.SetItem | ir.StaticSetItem):
        variable = inst.target
    elif isinstance(inst, ir.Assign) and "getitem" in getattr(inst.value, "op", ""):
        variable = inst.value.value
    else:
        return ""
    return "" if variable.is_temp else str(variable.unversioned_name)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):  # type: ignore[misc]
    _name = "lowering_with_named_bounds"
    lowering_class = _Lower


class _Compiler(CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (_Lowering if step is NativeLowering else step, title)
            for step, title in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]


OPTIONS = {"boundscheck": True, "pipeline_class": _Compiler}
"""For `numba.njit`."""
