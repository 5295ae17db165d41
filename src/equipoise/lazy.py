"""A `cached_property` that threads can share."""

import functools
import sys
from contextlib import nullcontext
from typing import TYPE_CHECKING

__all__ = ["cached_property"]

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property
else:

    class cached_property(functools.cached_property):  # noqa: N801
        """Python 3.11 gives a property one lock for all instances, on which two refits can queue or deadlock."""

        def __init__(self, function):
            super().__init__(function)
            self.lock = nullcontext()
