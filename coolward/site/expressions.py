"""The text of an expression to a `Formula`. Python's parser reads it, and nothing ever runs it."""

import ast
import re
from collections.abc import Callable

from coolward.site import quantities as q
from coolward.site.errors import Mistake, suggest
from coolward.site.formula import Constant, Formula, Operation, Reading

MOST_CHARACTERS = 1000
MOST_OPERATORS = 100
FUNCTIONS = ("abs", "all", "any", "dewpoint", "max", "mean", "min", "sum")

# `27 degC` is not Python, so it is quoted first. Text that is quoted already is passed over.
_QUANTITY = re.compile(
    rf"""'[^']*'|"[^"]*"|(?<![\w.])((?>{q.NUMBER}) *(?!(?:and|or|not|if|else|in|is|for)\b)(?:%|°?[^\W\d][\w^/]*))"""
)
_SYMBOLS: dict[type[ast.AST], str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Or: "any", ast.And: "all"},
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
}

type Lookup = Callable[[str], list[Reading]]


def parse(text: str, lookup: Lookup) -> Formula:
    """`lookup` gives the points that a name or a pattern stands for. Raises `Mistake`."""
    if len(text) > MOST_CHARACTERS:
        raise Mistake(f"is longer than {MOST_CHARACTERS} characters. Split it, or use a pattern: sum('ups_*').")
    source = _QUANTITY.sub(lambda match: repr(match[1]) if match[1] else match[0], " ".join(text.split()))
    try:
        tree = ast.parse(source, mode="eval").body
        # `evaluate` recurses once for each, and must never run out of stack in the daemon.
        if sum(isinstance(node, ast.BinOp | ast.UnaryOp) for node in ast.walk(tree)) > MOST_OPERATORS:
            raise Mistake(f"has more than {MOST_OPERATORS} operators. Split it, or use a pattern: sum('ups_*').")
        return _formula(tree, lookup)
    except SyntaxError as error:
        raise Mistake(f'{text!r} is not an expression: {error.msg}. Write it like "room_air > 27 degC".') from None
    except RecursionError, MemoryError:  # the second is how the parser says that its own stack is full
        raise Mistake("is nested too deeply. Split it into several derived points.") from None


def _constant(written: object) -> Constant:
    number, unit = q.split(written)
    return Constant(unit.dimension, number * unit.gain + unit.offset)


def _is_quantity(written: object) -> bool:
    return type(written) in (int, float, str) and bool(re.match(q.NUMBER, str(written)))


def _formula(node: ast.expr, lookup: Lookup) -> Formula:
    match node:
        case ast.Name() | ast.Attribute() if re.fullmatch(r"[\w.]+", name := ast.unparse(node)):
            return lookup(name)[0]
        case ast.Constant(value) if _is_quantity(value):
            return _constant(value)
        case ast.UnaryOp(ast.USub(), ast.Constant(value)) if _is_quantity(value):
            return _constant(f"-{value!s}")  # the sign goes in before °F is converted
        case ast.UnaryOp(ast.USub(), operand):
            return _operation("*", _formula(operand, lookup), Constant(q.PLAIN, -1.0))
        case ast.UnaryOp(ast.Not(), operand):
            return _operation("not", _formula(operand, lookup))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _SYMBOLS:
            return _operation(_SYMBOLS[type(op)], _formula(left, lookup), _formula(right, lookup))
        case ast.BoolOp(op, values):
            return _operation(_SYMBOLS[type(op)], *(_formula(value, lookup) for value in values))
        case ast.Call(ast.Name(name), [_, *_] as arguments, []):
            if name not in FUNCTIONS:
                raise Mistake(f"there is no function {name!r}. {suggest(name, FUNCTIONS)}")
            return _operation(name, *(operand for argument in arguments for operand in _operands(argument, lookup)))
    raise Mistake(
        f"{ast.unparse(node)!r} is not allowed. An expression holds only points, numbers with units, + - * /, "
        f"single comparisons, and, or, not, and the functions {', '.join(FUNCTIONS)}."
    )


def _operands(node: ast.expr, lookup: Lookup) -> list[Formula]:
    match node:
        case ast.Constant(str(pattern)) if not _is_quantity(pattern):
            return [*lookup(pattern)]
    return [_formula(node, lookup)]


def _operation(name: str, *operands: Formula) -> Operation:
    """The operation with its dimension, if those of its operands allow it."""
    dimensions = [operand.dimension for operand in operands]
    first, alike = dimensions[0], len(set(dimensions)) == 1
    match name, dimensions:
        case "*" | "/", [left, right] if q.TEMPERATURE not in dimensions:
            if name == "*" and left == q.PLAIN:
                left, right = right, left
            unit = q.product(left, right, 1 if name == "*" else -1)
            return Operation(unit.dimension, name, operands, unit.gain)
        case ("+" | "-", [q.TEMPERATURE, q.DIFFERENCE]) | ("+", [q.DIFFERENCE, q.TEMPERATURE]):
            return Operation(q.TEMPERATURE, name, operands)
        case "-", _ if alike:
            return Operation(first.difference, name, operands)
        case ("+" | "sum", _) | ("abs", [_]) if alike and first != q.TEMPERATURE:
            return Operation(first, name, operands)
        case "min" | "max" | "mean", _ if alike:
            return Operation(first, name, operands)
        case "==" | "!=" | "<" | "<=" | ">" | ">=", _ if alike:
            return Operation(q.PLAIN, name, operands)
        case "not" | "any" | "all", _ if alike and first == q.PLAIN:
            return Operation(q.PLAIN, name, operands)
        case "dewpoint", [q.TEMPERATURE, q.PERCENT]:
            return Operation(q.TEMPERATURE, name, operands)
    given = " and ".join(str(dimension) for dimension in dimensions[:2] + [d for d in dimensions[2:] if d != first][:1])
    raise Mistake(f"the units clash: {name!r} cannot take {given}. Check each point's `unit`, and give numbers theirs.")
