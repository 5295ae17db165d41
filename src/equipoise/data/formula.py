"""From a formula's text to its terms.

Names are swapped for placeholders and `:` for an operator that binds as tightly, after which a formula is a Python
expression and Python's parser reads it. The tree is only ever walked, never run.
"""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import combinations
from typing import TypeAlias

from equipoise.data.functions import FUNCTION_NAMES
from equipoise.errors import FormulaError, listing
from equipoise.lazy import cached_property

MAX_CHARACTERS = 50_000
MAX_TERMS = 20_000

_TOKEN = re.compile(
    r"""(?P<literal>"[^"]*"|'[^']*'|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?:True|False)(?![\w.]))"""
    r"|`(?P<quoted>[^`]+)`|(?P<name>[^\W\d][\w.]*)|(?P<symbol>[:^~#]|\s+)"
)
_SYMBOLS = {":": "**~", "^": "**", "~": ";", "#": "?"}  # Neither ; nor ? can be inside an expression.
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.FloorDiv, ast.Mod, ast.BitAnd, ast.BitOr)
_ALLOWED = (
    *(ast.Name, ast.Load, ast.Constant, ast.Call, ast.keyword, ast.List, ast.Tuple),
    *(ast.BinOp, *_ARITHMETIC, ast.UnaryOp, ast.USub, ast.UAdd),
    *(ast.Compare, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE),
)


@dataclass(frozen=True)
class Expression:
    """A column's name, or a call such as `log(income)`. Two that differ only in spacing are equal."""

    key: str
    label: str = field(compare=False)
    node: ast.expr = field(compare=False)
    variables: tuple[str, ...] = field(compare=False)

    @classmethod
    def of_column(cls, name: str) -> "Expression":
        return cls(f"`{name}`", name, ast.Name(name), (name,))


Term: TypeAlias = tuple[Expression, ...]  # The product of its expressions.


@dataclass(frozen=True)
class Formula:
    """The terms of a model, which always has an intercept too."""

    terms: tuple[Term, ...]
    response: str | None = None

    @classmethod
    def of_columns(cls, names: Iterable[str], response: str | None = None) -> "Formula":
        return cls(tuple((Expression.of_column(name),) for name in dict.fromkeys(names)), response)

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The columns that the terms read."""
        return tuple(dict.fromkeys(name for term in self.terms for part in term for name in part.variables))

    @cached_property
    def unlagged(self) -> set[str]:
        """The columns whose value in a row's own period the terms read."""
        return {name for term in self.terms for part in term for name in _unlagged(part.node)}

    def plus(self, terms: Iterable[Term]) -> "Formula":
        return Formula(tuple(_distinct([*self.terms, *terms])), self.response)

    def involving_only(self, names: Iterable[str]) -> "Formula":
        """The terms that read no column but these."""
        allowed = set(names)
        terms = (term for term in self.terms if all(allowed.issuperset(part.variables) for part in term))
        return Formula(tuple(terms), self.response)

    def __str__(self) -> str:
        terms = " + ".join(term_label(term) for term in self.terms) or "1"
        return terms if self.response is None else f"{self.response} ~ {terms}"


def _unlagged(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Name(name):
            yield name
        case ast.Call(ast.Name(function), arguments, keywords):
            for argument in [*arguments[function == "lag" :], *keywords]:
                yield from _unlagged(argument)
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _unlagged(child)


def term_label(term: Term) -> str:
    return ":".join(part.label for part in term)


def parse_formula(text: str) -> Formula:
    """A formula with a response: `treat ~ age + C(region)`."""
    formula = _parse(_checked(text))
    if formula.response is None:
        raise FormulaError(f"The formula {text!r} has no left-hand side.", "Write it as 'response ~ term + term'.")
    if formula.response in formula.variables and formula.response in formula.unlagged:
        raise FormulaError(
            f"{formula.response!r} is on both sides of the formula.",
            "Remove it from the right or, over time, put its past inside lag().",
        )
    return formula


def parse_terms(terms: str | Sequence[str]) -> Formula:
    """A right-hand side alone, or a list of plain column names."""
    if isinstance(terms, Iterable) and not isinstance(terms, str):
        return Formula.of_columns(map(str, terms))
    formula = _parse(_checked(terms).strip().removeprefix("~"))
    if formula.response is not None:
        raise FormulaError(f"{terms!r} has a left-hand side.", "Give the terms alone, as 'age + sex'.")
    return formula


def _checked(text: object) -> str:
    if not isinstance(text, str):
        raise FormulaError(f"A formula is text, not {type(text).__name__}.", "Write it as 'treat ~ age + sex'.")
    if len(text) > MAX_CHARACTERS:
        raise _too_large(f"{MAX_CHARACTERS:,} characters")
    return text


def _too_large(limit: str) -> FormulaError:
    return FormulaError(f"The formula is past the limit of {limit}.", "List plain columns in covariates= instead.")


@lru_cache(maxsize=64)
def _parse(text: str) -> Formula:
    try:
        return _Parser(text).formula()
    except (RecursionError, MemoryError):
        raise _too_large("about 2,000 written terms") from None
    except (SyntaxError, ValueError):
        raise FormulaError(
            f"Cannot read the formula {text[:200]!r}.",
            "Join terms with +, name each column, and put a name with spaces or symbols in `backticks`.",
        ) from None


class _Parser:
    def __init__(self, text: str) -> None:
        self.names: list[str] = []
        self.source = _TOKEN.sub(self._substitute, text).strip()

    def _substitute(self, match: re.Match[str]) -> str:
        if name := match["quoted"] or match["name"]:
            self.names.append(name)
            return f"_{len(self.names) - 1}_"
        return match["literal"] or _SYMBOLS.get(match["symbol"], " ")

    def formula(self) -> Formula:
        response: str | None
        match ast.parse(self.source).body:
            case [ast.Expr(ast.Name(placeholder)), ast.Expr(right)]:
                response = self._name(placeholder)
            case [ast.Expr(), ast.Expr()]:
                raise FormulaError("The left of a formula must be one column's name.", "Make that column first.")
            case [ast.Expr(right)] if not self.source.endswith(";"):
                response = None
            case _:
                raise SyntaxError
        for node in ast.walk(right) if "(" in self.source else ():
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                self._check_function(self._name(node.func.id))
        return Formula(tuple(sorted((term for term in self._terms(right) if term), key=len)), response)

    def _name(self, placeholder: str) -> str:
        return self.names[int(placeholder.strip("_"))]

    def _check_function(self, name: str) -> None:
        if name not in FUNCTION_NAMES:
            unknown = [n for i, n in enumerate(self.names) if n not in FUNCTION_NAMES and f"_{i}_(" in self.source]
            raise FormulaError(
                f"A formula may not call {listing(dict.fromkeys([name, *unknown]), conjunction='or')}.",
                f"It may call {listing(FUNCTION_NAMES, limit=40)}. Compute anything else as a column first.",
            )

    def _terms(self, node: ast.expr) -> list[Term]:
        """Wilkinson and Rogers's algebra. The intercept is the empty term."""
        operands: list[tuple[ast.operator, ast.expr]] = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):  # A long sum is a deep tree.
            operands.append((node.op, node.right))
            node = node.left
        terms = self._product(node)
        for operator, operand in reversed(operands):
            if isinstance(operator, ast.Add):
                terms += self._product(operand)
            elif frozenset() in (removed := set(map(frozenset, self._product(operand)))):
                raise _no_intercept()
            else:
                terms = [term for term in terms if frozenset(term) not in removed]
        return _distinct(terms)

    def _product(self, node: ast.expr) -> list[Term]:
        match node:
            case ast.Name(placeholder):
                return [(Expression.of_column(self._name(placeholder)),)]
            case ast.Call():
                return [(self._call(node),)]
            case ast.Constant(1):
                return [()]
            case ast.Constant(0) | ast.UnaryOp(ast.USub(), ast.Constant(1)):
                raise _no_intercept()
            case ast.BinOp(_, ast.Add() | ast.Sub()):
                return self._terms(node)
            case ast.BinOp(left, ast.Pow(), ast.UnaryOp(ast.Invert(), right)):
                return _interact(self._terms(left), self._terms(right))
            case ast.BinOp(left, ast.Mult(), right):
                first, second = self._terms(left), self._terms(right)
                return _distinct(first + second + _interact(first, second))
            case ast.BinOp(left, ast.Pow(), ast.Constant(int(degree))) if degree > 0:
                return self._power(self._terms(left), degree)
        raise FormulaError(
            f"Cannot read {self._text(node)!r} as a term.", "Put arithmetic inside I(), as in I(weight / height**2)."
        )

    def _power(self, terms: list[Term], degree: int) -> list[Term]:
        if len(terms) == 1:  # R reads age^2 as age, silently.
            label = term_label(terms[0])
            raise FormulaError(f"{label}**{degree} would mean {label} alone.", f"Write I({label}**{degree}).")
        product = terms
        for _ in range(min(degree, len(terms)) - 1):
            product = _distinct(product + _interact(product, terms))
        return product

    def _call(self, call: ast.Call) -> Expression:
        label, nodes = self._text(call), list(ast.walk(call))
        functions = [node.func for node in nodes if isinstance(node, ast.Call)]
        if not all(isinstance(node, _ALLOWED) for node in nodes) or not all(isinstance(f, ast.Name) for f in functions):
            raise FormulaError(
                f"Cannot compute {label!r}.", "Inside a function, use columns, numbers, arithmetic and comparisons."
            )
        variables = []
        for node in nodes:
            if isinstance(node, ast.keyword):
                node.arg = self._name(node.arg or "")
            elif isinstance(node, ast.Name):
                node.id = self._name(node.id)
                variables += [] if node in functions else [node.id]
        match call:
            case ast.Call(ast.Name("C"), [ast.Name(name), *_]):
                label = name
        return Expression(ast.dump(call), label, call, tuple(dict.fromkeys(variables)))

    def _text(self, node: ast.expr) -> str:
        typed = self.source.encode()[node.col_offset : node.end_col_offset].decode().replace("**~", ":")
        return re.sub(r"""("[^"]*"|'[^']*')|_\d+_""", lambda match: match[1] or self._name(match[0]), typed)


def _no_intercept() -> FormulaError:
    return FormulaError("A formula cannot remove the intercept.", "Leave out the '- 1' or '0 +'.")


def _interact(first: list[Term], second: list[Term]) -> list[Term]:
    if len(first) * len(second) > MAX_TERMS:
        raise _too_large(f"{MAX_TERMS:,} terms")
    return _distinct(tuple(dict.fromkeys(left + right)) for left in first for right in second)


def _distinct(terms: Iterable[Term]) -> list[Term]:
    first_seen: dict[frozenset[Expression], Term] = {}
    for term in terms:
        first_seen.setdefault(frozenset(term), term)
    return list(first_seen.values())


def power(base: Expression, exponent: int) -> Term:
    """The term `I(base**exponent)`."""
    node = ast.Call(ast.Name("I", ast.Load()), [ast.BinOp(_loaded(base), ast.Pow(), ast.Constant(exponent))], [])
    return (Expression(ast.dump(node), f"I({base.label}**{exponent})", node, base.variables),)


def _loaded(expression: Expression) -> ast.expr:
    return ast.Name(expression.node.id, ast.Load()) if isinstance(expression.node, ast.Name) else expression.node


def pairs(expressions: Iterable[Expression]) -> list[Term]:
    """Every two-way interaction of expressions that share no column."""
    return [pair for pair in combinations(expressions, 2) if set(pair[0].variables).isdisjoint(pair[1].variables)]
