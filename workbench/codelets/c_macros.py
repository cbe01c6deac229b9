"""Expanding the C preprocessor's macros, and working out its conditions."""

import json
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

TOKEN = re.compile(
    r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])+'|\.?\d(?:[eEpP][+-]|[\w.'])*|\w+"""
    r"|<<=|>>=|\.\.\.|##|::|->|\+\+|--|&&|\|\||<<|>>|[-+*/%&|^<>=!]=|[^\s\\]"
)
# From the loosest to the tightest. C rounds a quotient towards zero.
_LEVELS: list[dict[str, Callable[[int, int], int]]] = [
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    {"<<": lambda a, b: a << min(b, 64), ">>": operator.rshift},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": lambda a, b: int(a / b), "%": lambda a, b: a - b * int(a / b)},
]
_UNARY: dict[str, Callable[[int], int]] = {
    "!": operator.not_,
    "-": operator.neg,
    "+": operator.pos,
    "~": lambda a: -a - 1,
}


class Macro(NamedTuple):
    """`parameters` is None if it takes no parentheses."""

    parameters: tuple[str, ...] | None
    body: tuple[str, ...]

    @classmethod
    def parse(cls, definition: str) -> "Macro":
        """`definition` is what follows the macro's name."""
        head = re.match(r"\(([^)]*)\)", definition)
        parameters = head and tuple(re.findall(r"\w+", head[1].replace("...", " __VA_ARGS__")))
        return cls(parameters, tuple(TOKEN.findall(definition[head.end() if head else 0 :])))


Macros: TypeAlias = Mapping[str, Macro | None]
"""With None for one that is defined, but whose value only the compiler knows."""


def expand(tokens: Sequence[str], macros: Macros) -> list[str]:
    result, at = list[str](), 0
    while at < len(tokens):
        expanded, at = expand_one(tokens, at, macros)
        result += expanded
    return result


def expand_one(tokens: Sequence[str], at: int, macros: Macros) -> tuple[list[str], int]:
    """Return what the token at `at` becomes, with any arguments, and where the rest begins."""
    name, end = tokens[at], at + 1
    macro, given = macros.get(name), dict[str, list[str]]()
    if macro is None:
        return [name], end
    if macro.parameters is not None:
        arguments, end = _arguments(tokens, end, len(macro.parameters))
        if not arguments:
            return [name], at + 1
        given = {p: arguments.pop(0) if arguments else [] for p in macro.parameters}
    # Within its own expansion, a macro's name stands for itself.
    return expand(_substitute(macro.body, given, macros), {**macros, name: None}), end


def _arguments(tokens: Sequence[str], at: int, most: int) -> tuple[list[list[str]], int]:
    """The last takes all that is left, as `...` does. With no parentheses there are none."""
    arguments, depth = [list[str]()], 0
    for end in range(at + 1, len(tokens)) if "(" in tokens[at : at + 1] else ():
        depth += {"(": 1, ")": -1}.get(tokens[end], 0)
        if depth < 0:
            return arguments, end + 1
        if tokens[end] == "," and not depth and len(arguments) < most:
            arguments.append([])
        else:
            arguments[-1].append(tokens[end])
    return [], at


def _substitute(body: Sequence[str], given: dict[str, list[str]], macros: Macros) -> list[str]:
    result: list[str] = []
    for before, token, after in zip(["", *body], body, [*body[1:], ""], strict=False):
        if token in ("#", "##"):
            continue
        new = given.get(token, [token]) or [""]
        if before == "#":
            result.append(json.dumps(" ".join(new)))
        elif before == "##" and result and result[-1] != ",":
            result[-1:] = [result[-1] + new[0], *new[1:]]
        elif before == "##" and token == "__VA_ARGS__" and new == [""]:
            del result[-1:]
        else:
            result += expand(new, macros) if token in given and after != "##" else new
    return [token for token in result if token]


def evaluate(tokens: Sequence[str]) -> int | None:
    """Return the value of an expression of whole numbers, or None if it is not one."""
    rest = list(reversed(tokens))

    def choice() -> int:
        value = binary(0)
        if rest[-1:] != ["?"]:
            return value
        _, first, _, second = rest.pop(), choice(), rest.pop(), choice()
        return first if value else second

    def binary(level: int) -> int:
        if level == len(_LEVELS):
            return unary()
        value = binary(level + 1)
        while rest and rest[-1] in _LEVELS[level]:
            value = _LEVELS[level][rest.pop()](value, binary(level + 1))
        return value

    def unary() -> int:
        token = rest.pop()
        if token in _UNARY:
            return _UNARY[token](unary())
        if token == "(":
            return (choice(), rest.pop())[0]
        digits = token.rstrip("uUlL")
        return int(digits, 8 if re.fullmatch(r"0\d+", digits) else 0)

    try:
        value = choice()
    except (IndexError, ValueError, ArithmeticError):
        return None
    return None if rest else value
