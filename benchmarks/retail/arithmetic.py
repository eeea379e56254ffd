"""A calculator for the model: + - * / and brackets, on exact decimals. Nothing is executed."""

import ast
import operator
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Decimal

_OPERATORS: dict[type, Callable[..., Decimal]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}


def evaluate(expression: str) -> Decimal | None:
    """Rounded to cents. None for what is not arithmetic, or has no answer."""
    text = " ".join(expression.split())
    if not set(text) <= set("0123456789.+-*/() "):
        return None

    def value(node: ast.expr) -> Decimal:
        match node:
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(left), value(right))
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](value(operand))
            case ast.Constant():
                return Decimal(text[node.col_offset : node.end_col_offset])
        raise SyntaxError

    try:
        return value(ast.parse(text, mode="eval").body).quantize(Decimal("0.01"), ROUND_HALF_UP)
    except (SyntaxError, ArithmeticError, RecursionError):
        return None
