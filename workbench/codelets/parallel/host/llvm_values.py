"""A program's expressions as LLVM's instructions."""

from __future__ import annotations

import math
from decimal import Context, Decimal
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from workbench.codelets.parallel import tree
from workbench.codelets.parallel.tree import BOOL, Array, Const, DType, Element, Expr, Op, Var

I8, I64 = ir.IntType(8), ir.IntType(64)
_INTRINSICS = ("sqrt", "fabs", "floor", "ceil", "trunc", "rint", "copysign", "fmuladd")
_LOG_2 = Decimal(2).ln(Context(40))
_ON_FLOATS = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv"}
_ON_INTEGERS = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "&": "and_",
    "|": "or_",
    "^": "xor",
    "<<": "shl",
}
_BY_SIGN = {"/": ("udiv", "sdiv"), "%": ("urem", "srem"), ">>": ("lshr", "ashr")}


def type_of(dtype: DType, *, in_memory: bool = False) -> Any:
    if dtype.kind == "f":
        return ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    if dtype.kind == "c":
        return ir.LiteralStructType([type_of(dtype.type().real.dtype)] * 2)
    return ir.IntType(8 * dtype.itemsize if in_memory or dtype != BOOL else 1)


class Values:
    """For one function of a module."""

    def __init__(self, builder: Any, functions: dict[object, Any]) -> None:
        self.builder, self.functions = builder, functions
        self.slots: dict[Var, Any] = {}
        # Each array's address, and its strides in bytes.
        self.places: dict[Array, list[Any]] = {}
        self._starts: dict[Array, Any] = {}
        # What marks the accesses to arguments as independent of other iterations'.
        self.group: Any = None
        self.inside: dict[int, tuple[Expr, Expr]] = {}
        self.flags: tuple[str, ...] = ()

    def run(self, body: list[tree.Statement]) -> None:
        raise NotImplementedError

    def slot(self, variable: Var) -> Any:
        if variable not in self.slots:
            self.slots[variable] = cgutils.alloca_once(self.builder, type_of(variable.dtype))
        return self.slots[variable]

    def set(self, variable: Var, value: Any) -> None:
        self.builder.store(value, self.slot(variable))

    def wide(self, expr: Expr) -> Any:
        return self.convert(self.value(expr), expr.dtype, tree.INT64)

    def dense(self, array: Array, start: Any) -> list[Any]:
        strides = [I64(array.dtype.itemsize)]
        for length in array.shape[:0:-1]:
            strides.insert(0, self.builder.mul(strides[0], self.wide(length)))
        return [self.builder.bitcast(start, I8.as_pointer()), *strides[: len(array.shape)]]

    def _place(self, array: Array) -> list[Any]:
        if array in self.places:
            return self.places[array]
        builder = self.builder
        if array not in self._starts and array.values is None:
            count = math.prod(length.value for length in array.shape)  # type: ignore[union-attr]
            is_plain = array.dtype.kind in "iuf"
            cell = type_of(array.dtype) if is_plain else ir.ArrayType(I8, array.dtype.itemsize)
            self._starts[array] = cgutils.alloca_once(builder, ir.ArrayType(cell, count))
        elif array not in self._starts:
            data, module = cgutils.make_bytearray(array.values.tobytes()), builder.module
            self._starts[array] = cgutils.global_constant(module, module.get_unique_name("t"), data)
        self._starts[array].align = 16
        return self.dense(array, self._starts[array])

    def pointer(self, element: Element) -> Any:
        builder, dtype = self.builder, element.array.dtype
        start, *strides = self._place(element.array)
        steps = [(self.wide(i), stride) for i, stride in zip(element.indices, strides, strict=True)]
        for step in element.path:
            if not isinstance(step, str):
                inner = dtype.shape[1:]
                dtype = np.dtype((dtype.base, inner)) if inner else dtype.base
                steps.append((self.wide(step), I64(dtype.itemsize)))
            elif dtype.fields is None:
                steps.append((I64(int(step == "imag")), I64(element.dtype.itemsize)))
            else:
                dtype, offset = dtype.fields[step][:2]
                steps.append((I64(1), I64(offset)))
        for index, stride in steps:
            start = builder.gep(start, [builder.mul(index, stride, flags=["nsw"])], inbounds=True)
        return builder.bitcast(start, type_of(element.dtype, in_memory=True).as_pointer())

    def _mark(self, instruction: Any, element: Element) -> Any:
        # A field of a packed structure may lie anywhere.
        instruction.align = 1 if element.array.dtype.names else element.dtype.itemsize
        if self.group and self.is_independent(element.array):
            instruction.set_metadata("llvm.access.group", self.group)
        return instruction

    def is_independent(self, array: Array) -> bool:
        return bool(array.origin) or array.values is not None

    def load(self, element: Element, pointer: Any) -> Any:
        value = self._mark(self.builder.load(pointer), element)
        return self.builder.icmp_unsigned("!=", value, I8(0)) if element.dtype == BOOL else value

    def store(self, element: Element, pointer: Any, value: Any) -> None:
        value = self.builder.zext(value, I8) if element.dtype == BOOL else value
        self._mark(self.builder.store(value, pointer), element)

    def value(self, expr: Expr) -> Any:
        _, expr = self.inside.get(id(expr), (expr, expr))
        match expr:
            case Const():
                return type_of(expr.dtype)(int(expr.value) if expr.dtype == BOOL else expr.value)
            case Var():
                return self.builder.load(self.slot(expr))
            case Element():
                return self.load(expr, self.pointer(expr))
            case tree.Call():
                return self.builder.call(
                    self._function(expr.function), [*map(self.value, expr.args)]
                )
            case Op("select"):
                return self._select(*expr.args)
        return self.apply(expr, list(map(self.value, expr.args)))

    def _function(self, function: tree.Function) -> Any:
        if function not in self.functions:
            module, kinds = self.builder.module, [type_of(p.dtype) for p in function.parameters]
            declared = ir.FunctionType(type_of(function.result.dtype), kinds)
            made = ir.Function(module, declared, module.get_unique_name(function.name))
            made.linkage, self.functions[function] = "internal", made
            made.attributes.add("alwaysinline")
            inner = self.for_function(ir.IRBuilder(made.append_basic_block()))
            for parameter, value in zip(function.parameters, made.args, strict=True):
                inner.set(parameter, value)
            inner.run(function.body)
            inner.builder.ret(inner.value(function.result))
        return self.functions[function]

    def for_function(self, builder: Any) -> Values:
        raise NotImplementedError

    def _select(self, test: Expr, *choices: Expr) -> Any:
        builder, holds = self.builder, self.value(test)
        if all(isinstance(choice, Const | Var) for choice in choices):
            return builder.select(holds, *map(self.value, choices))
        result = Var("", choices[0].dtype)
        with builder.if_else(holds) as branches:
            for branch, choice in zip(branches, choices, strict=True):
                with branch:
                    self.set(result, self.value(choice))
        return self.value(result)

    def compare(self, op: str, a: Any, b: Any, dtype: DType) -> Any:
        builder = self.builder
        if dtype.kind == "f":
            return (builder.fcmp_unordered if op == "!=" else builder.fcmp_ordered)(op, a, b)
        return (builder.icmp_signed if dtype.kind == "i" else builder.icmp_unsigned)(op, a, b)

    def apply(self, op: Op, args: list[Any], flags: tuple[str, ...] = ()) -> Any:
        builder, name, dtype, a = self.builder, op.name, op.args[0].dtype, args[0]
        if name in tree.COMPARISONS:
            return self.compare(name, a, args[1], dtype)
        if name in ("min", "max", "minimum", "maximum"):
            wins = self.compare("<" if name[1] == "i" else ">", args[1], a, dtype)
            if name.endswith("imum"):
                wins = builder.or_(wins, self.compare("!=", args[1], args[1], dtype))
            return builder.select(wins, args[1], a)
        if name == "cast":
            return self.convert(a, dtype, op.dtype)
        if name in ("real", "imag"):
            return builder.extract_value(a, int(name == "imag"))
        if name == "wrap":
            return builder.select(cgutils.is_neg_int(builder, a), builder.add(a, args[1]), a)
        if name == "!":
            return builder.not_(a)
        if name == "-" and not args[1:]:
            return builder.fneg(a) if dtype.kind == "f" else builder.neg(a)
        if dtype.kind == "f" and name in _ON_FLOATS:
            return getattr(builder, _ON_FLOATS[name])(*args, flags=flags or self.flags)
        if name == "exp":
            return self._exp(a, dtype)
        if dtype.kind == "f":
            return builder.call(self.from_library(name, a.type, len(args)), args)
        if name in _BY_SIGN:
            return getattr(builder, _BY_SIGN[name][dtype.kind == "i"])(*args)
        is_exact = name in "+-*" and dtype.kind == "i" and not op.overflows
        return getattr(builder, _ON_INTEGERS[name])(*args, flags=["nsw"] * is_exact)

    def _exp(self, x: Any, dtype: DType) -> Any:
        """A call of the C library's would keep a loop from being vectorised.

        This takes out a power of two, and sums Taylor's series for the rest, to within an ulp.
        """
        builder, real, info = self.builder, x.type, np.finfo(dtype)
        word, is_single = ir.IntType(info.bits), dtype.itemsize == 4

        def multiply_add(*args: Any) -> Any:
            return builder.call(self.from_library("fmuladd", real, 3), args)

        highest = real((info.maxexp + 1) * math.log(2))
        vanishes = builder.fcmp_ordered("<", x, real((info.minexp - info.nmant - 1) * math.log(2)))
        x = builder.select(builder.fcmp_ordered(">", x, highest), highest, x)
        x = builder.select(vanishes, real(0), x)
        # Adding this rounds to a whole number, and leaves that in the lowest bits.
        shift = real(1.5 * 2**info.nmant)
        shifted = multiply_add(x, real(1 / math.log(2)), shift)
        power = builder.sub(builder.bitcast(shifted, word), builder.bitcast(shift, word))
        # The first part of log(2) is short enough for its products to be exact.
        leading = round(_LOG_2 * 2 ** (info.nmant - 12)) / Decimal(2 ** (info.nmant - 12))
        for part in (leading, _LOG_2 - leading):
            x = multiply_add(builder.fsub(shifted, shift), real(-float(part)), x)
        *terms, result = (real(1 / math.factorial(n)) for n in range(8 if is_single else 14))
        for term in reversed(terms):
            result = multiply_add(result, x, term)
        half = builder.ashr(power, word(1))
        for exponent in (half, builder.sub(power, half)):
            bits = builder.shl(builder.add(exponent, word(info.maxexp - 1)), word(info.nmant))
            result = builder.fmul(result, builder.bitcast(bits, real))
        return builder.select(vanishes, real(0), result)

    def from_library(self, name: str, kind: Any, count: int) -> Any:
        is_single = kind == ir.FloatType()
        name = (
            f"llvm.{name}.{kind.intrinsic_name}" if name in _INTRINSICS else name + "f" * is_single
        )
        declared = ir.FunctionType(kind, [kind] * count)
        function = cgutils.get_or_insert_function(self.builder.module, declared, name)
        for attribute in ("readnone", "nounwind"):
            function.attributes.add(attribute)
        return function

    def convert(self, value: Any, source: DType, target: DType) -> Any:
        builder, kind = self.builder, type_of(target)
        if target == BOOL:
            return self.compare("!=", value, value.type(0), source)
        if source.kind == "f" and target.kind == "f":
            return (builder.fpext if target.itemsize == 8 else builder.fptrunc)(value, kind)
        if target.kind == "f":
            return (builder.sitofp if source.kind == "i" else builder.uitofp)(value, kind)
        if source.kind == "f":
            # LLVM leaves NaN and the like undefined, and would drop the check of such an index.
            whole = builder.fptosi(value, I64)
            if target == tree.UINT64:
                is_large = builder.fcmp_ordered(">", value, value.type(2.0**62))
                whole = builder.select(is_large, builder.fptoui(value, I64), whole)
            builder._insert(value := ir.Instruction(builder.block, I64, "freeze", [whole]))
        if kind.width < value.type.width:
            return builder.trunc(value, kind)
        return (builder.sext if source.kind == "i" else builder.zext)(value, kind)
