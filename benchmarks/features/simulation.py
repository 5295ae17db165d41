"""The errors for thin overlap. No peer has them. `benchmarks/simulation.py` times `simulate`, which takes no table."""

from functools import partial

from inputs import Case

import equipoise as eq
from features import Feature
from features.core import with_flags


def interval(data: object, case: Case, se: str) -> object:
    return eq.weight(data, case.formula).effect("y", se=se).ci


FEATURES = [
    Feature(name, partial(interval, se=se), flags=with_flags("--outcome", "y", "--se", se))
    for name, se in (("Effect, averaged error", "averaged"), ("Effect, bias-aware interval", "bias_aware"))
]
