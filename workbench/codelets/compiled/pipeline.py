"""numba's compiler, as `numba` variants and their helpers go through it."""

from typing import Any

from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import register_pass
from numba.core.typed_passes import NativeLowering, NopythonTypeInference
from numba.core.untyped_passes import InlineClosureLikes, InlineInlinables

from workbench.codelets.compiled.bounds import CheckedLower
from workbench.codelets.compiled.live_globals import ReadLiveGlobals
from workbench.codelets.compiled.strides import FindIndexed


@register_pass(mutates_CFG=True, analysis_only=False)
class _CheckedLowering(NativeLowering):  # type: ignore[misc]
    _name = "lowering_with_named_bounds"
    lowering_class = CheckedLower


class Compiler(CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        if self.state.flags.boundscheck:
            pipeline.passes = [
                (_CheckedLowering if step is NativeLowering else step, title)
                for step, title in pipeline.passes
            ]
        for inlining in (InlineClosureLikes, InlineInlinables):
            pipeline.add_pass_after(ReadLiveGlobals, inlining)
        pipeline.add_pass_after(FindIndexed, NopythonTypeInference)
        pipeline.finalize()
        return [pipeline]
