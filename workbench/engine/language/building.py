"""Compiling the engine's modules into one module of LLVM's, which suits any processor.

numba would optimise and compile each function again for each that calls it. Here they know only
each other's names, and are linked and optimised once.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from workbench.engine.language import lowering
from workbench.engine.language.entries import entries, kinds_of
from workbench.engine.language.loading import symbol, target_machine
from workbench.engine.language.records import Record


def build(modules: Iterable[ModuleType], report: Callable[[float], None]) -> bytes:
    """Return the bitcode, and `report` how far it has come."""
    functions = list(_declare(list(modules)))
    with global_compiler_lock:
        context = cpu_target.target_context
        library, glue = context.codegen().create_library("engine"), context.create_module("glue")
        for index, function in enumerate(functions):
            report(index / len(functions))
            _add_wrapper(glue, function, _lower(function, library))
        for function in functions:
            if function in entries:
                _add_entry(glue, function)
        library.add_ir_module(glue)
        module = library._final_module
        for linked in set(library._linking_libraries):
            module.link_in(linked._get_module_for_linking(), preserve=True)
        return _optimised(module, {symbol(function) for function in entries})


def _name(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__name__}"


def _declare(modules: list[ModuleType]) -> Iterator[Callable[..., Any]]:
    """Tell numba of the modules' records and functions, and yield those to compile."""
    for module in modules:
        own = [v for v in vars(module).values() if getattr(v, "__module__", "") == module.__name__]
        for value in own:
            if isinstance(value, type) and issubclass(value, Record):
                lowering.define_record(value)
            elif inspect.isgeneratorfunction(value):
                _declare_generator(value)
            elif inspect.isfunction(value):
                lowering.define(value, *kinds_of(value), _caller(value))
                yield value


def _declare_generator(function: Callable[..., Any]) -> None:
    numba.extending.register_jitable(**lowering.OPTIONS)(function)


def _caller(function: Callable[..., Any]) -> Callable[..., Any]:
    returns = lowering.c_type(kinds_of(function)[1])
    return lambda builder, *words: lowering.call(builder, _name(function), returns, *words)


def _lower(function: Callable[..., Any], library: Any) -> Any:
    flags, (parameters, result) = compiler.Flags(), kinds_of(function)
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.nrt, flags.error_model = False, "numpy"
    cpu_target.typing_context.refresh()
    cpu_target.target_context.refresh()
    return compiler.compile_extra(
        *(cpu_target.typing_context, cpu_target.target_context, function),
        tuple(map(lowering.numba_type, parameters)),
        *(lowering.numba_type(result), flags, {}, library),
    )


def _open(module: Any, name: str, function: Callable[..., Any]) -> tuple[Any, Any]:
    parameters, result = kinds_of(function)
    declared = ir.FunctionType(lowering.c_type(result), map(lowering.c_type, parameters))
    made = ir.Function(module, declared, name)
    return ir.IRBuilder(made.append_basic_block()), made.args


def _add_wrapper(module: Any, function: Callable[..., Any], compiled: Any) -> None:
    """Give a function its name, and C's convention."""
    (builder, words), context = _open(module, _name(function), function), compiled.target_context
    parameters, result = kinds_of(function)
    args = [lowering.from_word(builder, *pair) for pair in zip(words, parameters, strict=True)]
    inner, signature = context.declare_function(module, compiled.fndesc), compiled.signature
    _, value = context.call_conv.call_function(
        builder, inner, signature.return_type, signature.args, args
    )
    if result is None:
        value = lowering.I64(0)
    builder.ret(builder.zext(value, lowering.I64) if result is bool else value)


def _add_entry(module: Any, function: Callable[..., Any]) -> None:
    builder, words = _open(module, symbol(function), function)
    before, after = entries[function].around or (None, None)
    if before:
        _caller(before)(builder, words[0])
    result = _caller(function)(builder, *words)
    if after:
        _caller(after)(builder, words[0])
    builder.ret(result)


def _optimised(module: Any, exported: set[str]) -> bytes:
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in exported:
            value.linkage = "internal"
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.loop_unrolling = False
    passes = binding.create_pass_builder(target_machine(), options)
    passes.getModulePassManager().run(module, passes)
    return bytes(module.as_bitcode())
