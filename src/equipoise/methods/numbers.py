"""The check of a method's numeric option."""

from numbers import Integral, Real

from equipoise.errors import OptionError


def check_number(option: str, value: object, least: float, most: float, hint: str, *, whole: bool = False) -> None:
    """Refuse anything but a number from `least` to `most`, ends included."""
    is_number = isinstance(value, Real) and not isinstance(value, bool) and least <= float(value) <= most
    if not is_number or (whole and not isinstance(value, Integral)):
        raise OptionError(f"{option}={value!r} is not a {'whole ' * whole}number from {least:,g} to {most:,g}.", hint)
