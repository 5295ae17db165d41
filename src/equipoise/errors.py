"""Errors that a user can cause, and the phrases they share."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


class EquipoiseError(Exception):
    """A problem with the data or the request. `problem` says what is wrong and `hint` what to do next."""

    def __init__(self, problem: str, hint: str = "") -> None:
        super().__init__(problem, hint)
        self.problem = problem
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.problem} {self.hint}".rstrip()


class DataError(EquipoiseError):
    """A file, column or value cannot be used as it stands."""


class FormulaError(EquipoiseError):
    """A formula cannot be read, or asks for something that formulas may not do."""


class OptionError(EquipoiseError):
    """An option is unknown, out of range, or does not apply."""


class FitError(EquipoiseError):
    """A model has no solution on these data."""


class SeparationError(FitError):
    """Part of the target population could not have received one of the treatments."""


def count(number: int, noun: str = "row") -> str:
    """'1 row', '1,200 rows'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(items: Iterable[object], limit: int = 8, conjunction: str = "and") -> str:
    """'a, b and c', with the items past `limit` counted instead of named."""
    names = [str(item) for item in items]
    if len(names) > limit:
        names = [*names[:limit], f"{len(names) - limit:,} more"]
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}" if len(names) > 1 else "".join(names)


def suggestion(name: object, choices: Iterable[object]) -> str:
    """The nearest of `choices` to a name that is not among them or, failing that, the choices themselves."""
    by_folded = {str(choice).casefold(): choice for choice in choices}
    if nearest := get_close_matches(str(name).casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    return f"Choose from {listing(map(repr, by_folded.values()), limit=12, conjunction='or')}."


def check_choice(option: str, value: object, choices: Collection[str]) -> None:
    """Refuse a value of `option` that is not one of `choices`."""
    if not (isinstance(value, str) and value in choices):
        raise OptionError(f"{option}={value!r} is not known.", suggestion(value, choices))
