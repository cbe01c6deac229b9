"""Python's statements, and the calls of helpers, which are inlined so that ranges reach them."""

from __future__ import annotations

import ast
import copy
import functools
import inspect
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from types import CodeType
from typing import Any

from workbench.codelets.parallel import conflicts, prelude, random, tree
from workbench.codelets.parallel.arithmetic import Complex, Number, is_integer, known
from workbench.codelets.parallel.expressions import Expressions, Test
from workbench.codelets.parallel.iterator import parallel
from workbench.codelets.parallel.ranges import Range
from workbench.codelets.parallel.tree import Block, Conflict, Var, prune
from workbench.codelets.parallel.variables import (
    Closure,
    Edge,
    Scope,
    Unusable,
    View,
    is_tuple,
    stored_names,
)
from workbench.codelets.parameters import NO_DEFAULT
from workbench.codelets.python.texts import text_of

# Nothing counts this far in small steps.
_UNREACHABLE = 2**62
_MARGINS = (1, 4)
# In this many iterations or more, a loop over so short an axis is compiled for its length.
_MANY, _SHORT = 2**15, 16
_CARRIED = (
    "{0!r} is read here, but another iteration of a parallel loop may have set it. Give it a value "
    "in each iteration before this, or only update it there, as with `{0} += ...`."
)
_LEFT_BEHIND = (
    "{0!r} is read here, but the iterations of a parallel loop have set it in no order. Store it "
    "in an array, or only update it there, as with `{0} += ...` or `{0} = max({0}, ...)`."
)


@functools.lru_cache(maxsize=1024)
def parsed(text: str, first_line: int) -> ast.FunctionDef | None:
    """Return None for the line that a lambda is in."""
    is_indented = text[:1].isspace()
    try:
        node = ast.parse("if 1:\n" * is_indented + text).body[0]
    except (IndexError, SyntaxError):
        return None
    node = ast.increment_lineno(node, first_line - 1 - is_indented)
    node = node.body[0] if isinstance(node, ast.If) else node
    return node if isinstance(node, ast.FunctionDef) else None


class Statements(Expressions):
    def __init__(self, program: tree.Program, texts: dict[CodeType, str]) -> None:
        super().__init__(program)
        self._texts, self._open = texts, list[ast.FunctionDef]()
        self._serials = itertools.count()
        self._functions: dict[tuple[object, ...], tree.Function] = {}

    def definition(self, function: Any) -> ast.FunctionDef:
        code = function.__code__
        text = self._texts.get(code) or text_of(code)
        if not text:
            self.refuse(
                f"Python has kept no source of {code.co_name}. Define it in a file or a notebook."
            )
        if not (node := parsed(text, code.co_firstlineno)) or code.co_name == "<lambda>":
            self.refuse("A lambda from outside has no translation. Write it with `def`.")
        return node

    def use(self, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        if any(isinstance(each, Complex) for each in args):
            return self.inline(function, args, {})
        if (key := (function, *(each.dtype for each in args))) not in self._functions:
            names = inspect.signature(function).parameters
            parameters = [Var(name, a.dtype) for name, a in zip(names, args, strict=True)]
            before, self.narrowed, self.is_c = (self.narrowed, self.is_c), {}, True
            with self.writing([]) as body:
                result = self.inline(function, list(map(self.number, parameters)), {})
            prune(body, {result.expr})
            self._functions[key] = tree.Function(function.__name__, parameters, body, result.expr)
            self.narrowed, self.is_c = before
        made = self._functions[key]
        return self.number(tree.Call(made, tuple(a.expr for a in args), made.result.dtype))

    def inline(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if isinstance(function, Closure):
            node, signature = function.node, function.signature
            inner = Scope(function.scope.function, node, function.scope)
        else:
            node, signature = (
                self.definition(function),
                inspect.signature(function, follow_wrapped=False),
            )
            inner = Scope(function, node)
        if node in self._open:
            self.refuse(f"{node.name} calls itself, which a GPU cannot. Write a loop.")
        given = signature.bind(*args, **kwargs)
        given.apply_defaults()
        outer = getattr(self, "scope", None), self.place, self.target
        self.scope, self.target = inner, None
        self._open.append(node)
        scope, changing = self.scope, stored_names(node.body)
        for name, default in given.arguments.items():
            value = self.value_of(default, name)
            if name in changing:
                self.bind({name: value})
            else:  # The caller's variables cannot change meanwhile.
                scope.names[name] = self.each_number(lambda n, x: self.saved(x, n), name, value)
        *body, last = node.body
        with self.writing(scope.block.body):
            self.run(body if isinstance(last, ast.Return) else node.body)
            result = None
            if self.is_reached and isinstance(last, ast.Return) and last.value:
                self._go_to(last)
                result = self.evaluate(last.value)
            if scope.returns and self.is_reached:
                scope.returns.append(self.edge()._replace(names={"result": result}))
        self.body += [scope.block] if scope.returns else scope.block.body
        if scope.returns:
            self.meet(scope.returns)
            result = self.read("result")
        self._open.pop()
        self.scope, self.place, self.target = outer  # type: ignore[assignment]
        self.is_reached = True
        return result

    def _go_to(self, node: ast.stmt) -> None:
        function = self.scope.function
        if function.__module__ not in (prelude.__name__, random.__name__):
            self.place = function.__code__.co_filename, node.lineno

    def run(self, nodes: Sequence[ast.stmt]) -> None:
        for node in nodes:
            if not self.is_reached:
                return
            self._go_to(node)
            method = getattr(self, f"_run_{type(node).__name__.lower()}", None)
            if method is None:
                self.refuse(f"`{ast.unparse(node).split()[0].rstrip(':')}` has no translation.")
            method(node)

    def _run_functiondef(self, node: ast.FunctionDef) -> None:
        self.scope.names[node.name] = self._closure(node)

    def _on_lambda(self, node: ast.Lambda) -> Closure:
        body = ast.Return(node.body, lineno=node.lineno)
        return self._closure(ast.FunctionDef("A lambda", node.args, [body], []))

    def _closure(self, node: ast.FunctionDef) -> Closure:
        given, kind = node.args, inspect.Parameter.POSITIONAL_OR_KEYWORD
        if node.decorator_list or given.vararg or given.kwarg or given.kwonlyargs:
            self.refuse("An inner function can have only plain parameters, and no decorator.")
        names = [each.arg for each in given.posonlyargs + given.args]
        defaults = self.changed(self.copied, tuple(self.evaluate_all(given.defaults)))
        pairs = zip(names, [NO_DEFAULT] * (len(names) - len(defaults)) + [*defaults], strict=True)
        parameters = [inspect.Parameter(name, kind, default=value) for name, value in pairs]
        return Closure(node, inspect.Signature(parameters), self.scope)

    def _run_pass(self, node: ast.Pass) -> None:
        return

    def _run_expr(self, node: ast.Expr) -> None:
        self.evaluate(node.value)

    def _run_annassign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self._run_assign(ast.Assign([node.target], node.value))

    def _run_assign(self, node: ast.Assign) -> None:
        node = self._as_extreme(node) or node
        target, *others = node.targets
        is_update = ast.unparse(target) in map(ast.unparse, ast.walk(node.value))
        if others or not (is_update and isinstance(target, ast.Subscript | ast.Attribute)):
            value = self.evaluate(node.value)
            self.put(ast.Tuple(node.targets) if others else target, _times(value, node.targets))
            return
        view = self._view(target)
        self.target = ast.unparse(target), view
        value, self.target = self.evaluate(node.value), None
        self.store(view, value)

    def _run_augassign(self, node: ast.AugAssign) -> None:
        target = node.target
        if isinstance(target, ast.Name) and not isinstance(self.evaluate(target), View):
            self.put(target, self.evaluate(ast.BinOp(target, node.op, node.value)))
            return
        view = self.evaluate(target) if isinstance(target, ast.Name) else self._view(target)
        value = self.evaluate(node.value)
        self.store(view, self.operate(node.op, view, value))

    def _view(self, target: ast.expr) -> View:
        assert isinstance(target, ast.Subscript | ast.Attribute)
        owner = self.evaluate(target.value)
        if not isinstance(owner, View):
            wish = self.wish_for_array(owner)
            wish = wish and (wish[0], getattr(target, "attr", wish[1]))
            self.refuse("Only an array or a structured element can be assigned into.", wish)
        index = target.attr if isinstance(target, ast.Attribute) else self.evaluate(target.slice)
        return self.indexed(owner, index)

    def put(self, target: ast.expr, value: Any) -> None:
        pairs = self._pairs(target, value)
        if all(isinstance(each, ast.Name) for each, _ in pairs):
            self.bind({each.id: item for each, item in pairs})  # type: ignore[attr-defined]
        elif not pairs[1:]:
            self.store(self._view(pairs[0][0]), pairs[0][1])
        else:
            for each, item in [(each, self.changed(self.copied, item)) for each, item in pairs]:
                self.put(each, item)
        for each, item in pairs:
            if isinstance(each, ast.Name) and isinstance(item, View) and not item.array.name:
                item.array.name = each.id

    def _pairs(self, target: ast.expr, value: Any) -> list[tuple[ast.expr, Any]]:
        if isinstance(target, ast.Starred):
            self.refuse("`*` in an assignment has no translation.")
        if not isinstance(target, ast.Tuple | ast.List):
            return [(target, value)]
        items = zip(target.elts, self.items_of(value, len(target.elts)), strict=True)
        return [pair for each, item in items for pair in self._pairs(each, item)]

    def _run_if(self, node: ast.If) -> None:
        if update := self._as_extreme(node):
            self._run_assign(update)
        else:
            self._branch(self.test(node.test), lambda: self.run(node.body), node.orelse)

    def _as_extreme(self, node: ast.stmt) -> ast.Assign | None:
        """Return `if x > m: m = x` as `m = max(m, x)`, if iterations may share `m`."""
        if self.parallel and (update := _extreme(node)):
            target = update.targets[0]
            if not isinstance(target, ast.Name) or target.id in self.scope.reduced:
                return update
        return None

    def _branch(self, test: Test, body: Callable[[], None], orelse: Sequence[ast.stmt]) -> None:
        branches: list[Callable[[], None]] = [body, lambda: self.run(orelse)]
        if (holds := known(test.value)) is not None:
            branches[not holds]()
            return
        names, edges = self.scope.names, []
        self.body.append(made := tree.If(test.value.expr, []))
        for branch, narrowed, block in zip(branches, test[1:], tree.blocks_of(made), strict=True):
            self.resume(Edge(names, narrowed, Block()))
            with self.writing(block):
                branch()
                edges += [self.edge()] if self.is_reached else []
        self.meet(edges)

    def _fail(self, kind: Any, message: ast.expr | None, otherwise: str) -> None:
        if not (isinstance(kind, type) and issubclass(kind, Exception)):
            self.refuse("Only an exception's class, with a constant message, can be raised.")
        text = otherwise if message is None else self.evaluate(message)
        if not isinstance(text, str):
            self.refuse("An exception's message must be a constant string.")
        self.body.append(tree.Fail(self.failure(kind, text)))
        self.is_reached = False

    def _run_raise(self, node: ast.Raise) -> None:
        call = node.exc if isinstance(node.exc, ast.Call) else None
        kind = node.exc and self.evaluate(call.func if call else node.exc)
        self._fail(kind, call.args[0] if call and call.args else None, "")

    def _run_assert(self, node: ast.Assert) -> None:
        fail = functools.partial(self._fail, AssertionError, node.msg, ast.unparse(node.test))
        self._branch(self.test(ast.UnaryOp(ast.Not(), node.test)), fail, [])

    def _run_return(self, node: ast.Return) -> None:
        if any(is_parallel for _, is_parallel in self.scope.loops):
            raise Conflict(
                "A parallel loop has no first iteration to `return` from. Use `continue`.",
                self.place,
            )
        result = node.value and self.evaluate(node.value)
        self.scope.returns.append(self.edge()._replace(names={"result": result}))
        self._jump("return", self.scope.block)

    def _run_break(self, node: ast.stmt) -> None:
        if self.scope.loops[-1][1]:
            raise Conflict(
                "A parallel loop has no later iterations for `break` to skip. Use `continue`.",
                self.place,
            )
        self._run_continue(node, "break")

    def _run_continue(self, node: ast.stmt, word: str = "continue") -> None:
        self.scope.loops[-1][0].append(self.edge())
        self._jump(word)

    def _jump(self, word: str, block: Block | None = None) -> None:
        self.body.append(tree.Jump(word, self.place, block))
        self.is_reached = False

    def _iterate(
        self,
        changing: Collection[str],
        body: Callable[[], None],
        rising: Collection[str] = (),
        is_parallel: bool = False,
    ) -> list[tree.Statement]:
        """Translate a loop's body until the types of the names that it changes are settled."""
        scope, entry = self.scope, self.edge()
        self.meet([entry], changing)
        while True:
            start, mark = Edge(scope.names, self.narrowed, Block()), len(scope.history)
            self.resume(start)
            for name in rising:
                before, now = entry.names.get(name), scope.names.get(name)
                if (
                    isinstance(now, Number)
                    and isinstance(before, Number)
                    and now.weak
                    and is_integer(now)
                ):
                    most = self.ranges.of("max", before.range, self.ranges.fixed(_UNREACHABLE))
                    scope.names[name] = replace(
                        now, range=self.ranges.of("from to", before.range, most)
                    )
            scope.loops.append((edges := list[Edge](), is_parallel))
            with self.writing([]) as made:
                body()
                edges += [self.edge()] if self.is_reached else []
            scope.loops.pop()
            entry.block.body.clear()
            # What only the body sets is read afterwards only if that has run.
            unset = [name for name in changing if isinstance(entry.names.get(name), Unusable)]
            first = {name: value for name, value in entry.names.items() if name not in unset}
            self.meet([entry._replace(names=first), *edges], changing)
            carried = [name for name in changing if name in first]
            if all(scope.names[name] == start.names[name] for name in carried):
                break
            scope.names = entry.names | {name: scope.names[name] for name in first}
            self.narrowed = {e: r for e, r in start.narrowed.items() if e in self.narrowed}

        def tighten(leaf: str, after: Number, before: Number) -> Number:
            """A name ends with its first value, or with one that it was given."""
            given = [before.range, *(r for name, r in scope.history[mark:] if name == leaf)]
            if not (after.weak and is_integer(after) and is_integer(before)) or -1 in given:
                return after
            return replace(after, range=self.ranges.of("either", *given))

        for name in carried:
            if isinstance(scope.names[name], Number):
                scope.names[name] = tighten(name, scope.names[name], entry.names[name])
        return made

    def _run_while(self, node: ast.While) -> None:
        if node.orelse:
            self.run(_without_else(node))
            return
        place, leave = self.place, ast.Break(lineno=node.lineno)

        def body() -> None:
            self.place = place
            self._branch(
                self.test(ast.UnaryOp(ast.Not(), node.test)), lambda: self.run([leave]), []
            )
            self.run(node.body)

        made = self._iterate(stored_names(node.body), body, _rising(node))
        self.body.append(tree.Loop(made, place))

    def _run_for(self, node: ast.For) -> None:
        if node.orelse:
            self.run(_without_else(node))
            return
        call = node.iter if isinstance(node.iter, ast.Call) else None
        function = call and self.evaluate(call.func)
        if call and function is parallel:
            extents = self.evaluate_all(call.args)
            is_single = len(extents) == 1 and not is_tuple(extents[0])
            extents = list(extents[0]) if len(extents) == 1 and not is_single else extents
            if isinstance(node.target, ast.Tuple) and not is_single:
                self.items_of(tuple(extents), len(node.target.elts))

            def body(indices: list[Number]) -> None:
                self._enter(node, indices[0] if is_single else tuple(indices))

            self.repeat(list(map(self._limit, extents)), body, node)
            return
        limits, item = self._sequence(node.iter)
        jumps = any(isinstance(each, ast.Break | ast.Continue) for each in ast.walk(node))
        if limits is None and not jumps:
            for each in item:
                self._enter(node, each) if self.is_reached else None
            return
        if limits is None:
            limits, item = self._counting(len(item)), functools.partial(self.item, item)
        self._count(limits, stored_names([node]), lambda at: self._enter(node, item(at)))

    def _enter(self, node: ast.For, value: Any) -> None:
        self._go_to(node)
        changing, pairs = stored_names(node.body), self._pairs(node.target, value)
        for target, item in pairs:
            is_counter = isinstance(item, Number) and getattr(item.expr, "name", "") == ""
            if is_counter and isinstance(item.expr, Var) and isinstance(target, ast.Name):
                item.expr.name = target.id
                if target.id not in changing and not self._outlives(node, target.id):
                    self.scope.names[target.id] = item
                    continue
            self.put(target, item)
        self.run(node.body)

    def _outlives(self, loop: ast.For, name: str) -> bool:
        """Say whether a name is read anywhere but in loops over it."""

        def reads(node: ast.AST) -> bool:
            if isinstance(node, ast.For) and name in stored_names([node.target]):
                return reads(node.iter)
            is_name = isinstance(node, ast.Name) and node.id == name
            return is_name or any(map(reads, ast.iter_child_nodes(node)))

        return reads(self.scope.node) and not self.scope.loops[-1][1]

    def _limit(self, value: Any) -> Number:
        if not is_integer(value := self.scalar(value)):
            self.refuse("The limits of a loop must be integers.", self.integer_wish(value))
        return self.as_int(value)

    def _counting(self, stop: Any) -> list[Number]:
        return [self.constant(0), self.value_of(stop, ""), self.constant(1)]

    def _sequence(self, node: ast.expr) -> tuple[Any, Any]:
        """Return the limits of a counter and the item for each value, or None and a tuple."""
        call = node if isinstance(node, ast.Call) and not node.keywords else None
        function = call and self.evaluate(call.func)
        if call and (function is range or getattr(function, "__name__", "") == "prange"):
            limits = list(map(self._limit, self.evaluate_all(call.args)))
            if not 1 <= len(limits) <= 3:
                self.refuse("`range` takes one to three numbers.")
            limits = [*limits, self.constant(1)][:3] if limits[1:] else self._counting(limits[0])
            return limits, lambda at: at
        if call and function is reversed and len(call.args) == 1:
            limits, item = self._sequence(call.args[0])
            if limits is None:
                return None, item[::-1]
            if known(limits[2]) != 1:
                self.refuse("Only a `range` with no step can be reversed. Give a negative one.")
            ends = (self.operate(ast.Sub(), end, limits[2]) for end in limits[1::-1])
            return [*ends, self.constant(-1)], item
        if (
            call
            and call.args
            and (function is zip or (function is enumerate and not call.args[1:]))
        ):
            found = [self._indexable(self.evaluate(each)) for each in call.args]
            length = functools.reduce(functools.partial(self.extreme, "min"), (n for n, _ in found))
            numbered = function is enumerate
            return self._counting(length), lambda at: (
                *[at] * numbered,
                *(self.item(each, at) for _, each in found),
            )
        if is_tuple(value := self.evaluate(node)):
            return None, self.changed(self.copied, value)
        length, value = self._indexable(value)
        return self._counting(length), functools.partial(self.item, value)

    def _indexable(self, value: Any) -> tuple[Number, Any]:
        if not is_tuple(value) and not (isinstance(value, View) and self.shape_of(value)):
            self.refuse("A loop can go over `range`, a tuple, an array, `zip` or `enumerate`.")
        length = self.constant(len(value)) if is_tuple(value) else self.shape_of(value)[0]
        return length, self.changed(self.copied, value)

    def _count(
        self, limits: Sequence[Number], changing: Collection[str], body: Callable[[Number], None]
    ) -> None:
        ranges, place, (start, stop, step) = self.ranges, self.place, limits
        if not known(step):
            self._count_steps(limits, changing, body)
            return
        is_rising = bool(known(step) > 0)
        last = ranges.of("-" if is_rising else "+", stop.range, self.one)
        values = ranges.of("from to", *(start.range, last)[:: 1 if is_rising else -1])
        dtype = self.held_in(start.range, stop.range, step.range)
        counter = Var("", dtype)

        def iteration() -> None:
            counter.name = ""
            body(Number(counter, True, values))

        def fixed(limit: Number) -> tree.Expr:
            parts = tree.parts((limit := self.cast(limit, dtype, True)).expr)
            varies = any(isinstance(p, tree.Element | tree.Call) or p in own for p in parts)
            return (self.copied(limit, "limit") if varies else limit).expr

        own = set(tree.assigned(made := self._iterate(changing, iteration)))
        stop = self._constant_if_short(stop)
        steady, given = (fixed(start), fixed(stop), fixed(step)), tuple(n.range for n in limits)
        self.body.append(tree.For(counter, steady, given, is_rising, made, place))
        self.forget([counter])

    def _constant_if_short(self, stop: Number) -> Number:
        """Such a loop can be unrolled, and what it reads be kept in registers."""
        ranges, inputs = self.ranges, self.ranges.inputs[stop.range]
        is_of_shapes = inputs and all(isinstance(each, tuple) for each in inputs)
        if not (self.parallel and is_of_shapes and ranges.is_exact(stop.range)):
            return stop
        count = ranges.product(self.parallel.ranges)
        value = ranges.value(
            ranges.of("if at least", stop.range, count, ranges.fixed(_MANY)), _SHORT
        )
        return stop if value is None else replace(stop, expr=self.constant(value).expr)

    def _count_steps(
        self, limits: Sequence[Number], changing: Collection[str], body: Callable[[Number], None]
    ) -> None:
        """With a step of either sign, count the steps."""
        start, stop, step = (self.copied(limit, "limit") for limit in limits)
        count = self.operate(ast.FloorDiv(), self.operate(ast.Sub(), start, stop), step)
        of, one = self.ranges.of, self.one
        # One end is the start, and the other is short of the stop on the side that it comes from.
        side = of("max", of("min", step.range, one), self.ranges.fixed(-1))
        values = of("either", start.range, of("-", stop.range, side))

        def iteration(at: Number) -> None:
            value = self.operate(ast.Add(), start, self.operate(ast.Mult(), at, step))
            body(replace(value, range=values))

        self._count(self._counting(self.operate(ast.USub(), count)), changing, iteration)

    def repeat(
        self,
        extents: Sequence[Number],
        body: Callable[[list[Number]], None],
        node: ast.For | None = None,
    ) -> None:
        scope, changing = self.scope, stored_names([node] if node else [])
        if self.parallel:  # The iterations of the outer one keep the device busy.

            def nest(indices: list[Number]) -> None:
                if len(indices) == len(extents):
                    body(indices)
                else:
                    limits = self._counting(extents[len(indices)])
                    self._count(limits, changing, lambda at: nest([*indices, at]))

            if extents:
                extents = [self.copied(each, "limit") for each in extents]
                nest([])
                return
            self._count(self._counting(1), changing, lambda _: body([]))
            return
        reduced = [n for n in changing if n in scope.names and node and _is_only_updated(node, n)]
        reduced = [name for name in reduced if isinstance(scope.names[name], Number | Complex)]
        private = [name for name in changing if name not in reduced]
        scope.names |= {name: Unusable(Conflict, _CARRIED.format(name)) for name in private}
        sizes = [self.cast(n, self.held_in(n.range), True) for n in extents or [self.constant(1)]]
        loop = tree.Parallel(
            [Var("", size.expr.dtype) for size in sizes],
            [size.expr for size in sizes],
            [size.range for size in sizes],
            [],
            self.place,
        )

        ranges = self.ranges

        def within(size: Number, margin: int) -> Range:
            last = ranges.of("-", size.range, ranges.fixed(1 + margin))
            return ranges.of("from to", ranges.fixed(margin), last)

        values = [within(size, 0) for size in sizes]
        values[-1] = ranges.distinct(values[-1], next(self._serials))
        self.insides = {margin: {values[-1]: within(sizes[-1], margin)} for margin in _MARGINS}

        def iteration() -> None:
            for counter in loop.counters:
                counter.name = ""
            pairs = zip(loop.counters[: len(extents)], values, strict=False)
            body([Number(counter, True, each) for counter, each in pairs])

        self.parallel, scope.reduced = loop, reduced
        loop.body = self._iterate(reduced, iteration, is_parallel=True)
        self.parallel, scope.reduced = None, ()
        self.body.append(loop)
        variables: list[Any] = [
            number.expr
            for value in (scope.names[name] for name in reduced)
            for number in ((value.real, value.imag) if isinstance(value, Complex) else (value,))
        ]
        conflicts.settle(loop, variables, self.program)
        scope.names |= {name: Unusable(Conflict, _LEFT_BEHIND.format(name)) for name in private}


def _times(value: Any, targets: Sequence[ast.expr]) -> Any:
    return (value,) * len(targets) if targets[1:] else value


def _without_else(loop: ast.For | ast.While) -> list[ast.stmt]:
    """Return a loop with a flag that each `break` clears, and then its `else` under that flag."""
    loop, flag = copy.deepcopy(loop), f"has_ended_{loop.lineno}"

    def statement(text: str) -> Any:
        return ast.increment_lineno(ast.parse(text), loop.lineno - 1).body[0]

    def mark(block: list[ast.stmt]) -> None:
        for at, each in reversed(list(enumerate(block))):
            block[at:at] = [statement(f"{flag} = False")] if isinstance(each, ast.Break) else []
            mark(each.body if isinstance(each, ast.If) else [])
            mark(getattr(each, "orelse", []))

    mark(loop.body)
    last = statement(f"if {flag}: pass")
    last.body, loop.orelse = loop.orelse, []
    return [statement(f"{flag} = True"), loop, last]


def _rising(loop: ast.While) -> set[str]:
    """Return the names that it only adds small whole numbers to."""
    counts = Counter(
        each.id
        for each in ast.walk(loop)
        if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
    )
    for each in ast.walk(loop):
        match each:
            case ast.AugAssign(ast.Name(name), ast.Add(), ast.Constant(int(step))) if step < 2**8:
                counts[name] -= 1
    return {name for name, count in counts.items() if not count}


def _extreme(node: ast.AST) -> ast.Assign | None:
    match node:
        case ast.Assign([target], ast.IfExp(test, new, old)):
            is_kept = ast.unparse(old) == ast.unparse(target)
            return _extreme(ast.If(test, [ast.Assign([target], new)], [])) if is_kept else None
        case ast.If(
            ast.Compare(left, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE() as op], [right]),
            [ast.Assign([target], value)],
            [],
        ):
            sides, wanted = [ast.unparse(left), ast.unparse(right)], ast.unparse(value)
            if sorted(sides) == sorted([ast.unparse(target), wanted]):
                grows = isinstance(op, ast.Gt | ast.GtE) == (sides[0] == wanted)
                function = ast.Constant(max if grows else min)  # type: ignore[arg-type]
                old = right if sides[0] == wanted else left
                return ast.Assign([target], ast.Call(function, [old, value], []), lineno=0)
    return None


def _is_only_updated(node: ast.AST, name: str) -> bool:
    """Say whether a name occurs only in statements that compute it from itself, or set a flag."""
    match _extreme(node) or node:
        case ast.AugAssign(ast.Name(target)) if target == name:
            return True
        case ast.Assign([ast.Name(target)], value) if target == name:
            is_flag = isinstance(value, ast.Constant) and isinstance(value.value, bool)
            return is_flag or any(getattr(each, "id", "") == name for each in ast.walk(value))
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            pairs = zip(targets, values, strict=True)
            return all(_is_only_updated(ast.Assign([t], value), name) for t, value in pairs)
        case ast.Name(used):
            return used != name
    return all(_is_only_updated(child, name) for child in ast.iter_child_nodes(node))
