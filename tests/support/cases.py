"""Running the reference cases: a call, the table it runs on, and what its result must give.

Their values come from hand calculation, and from plain implementations of the definitions differentiated numerically.
"""

import json
import math
import re

import polars as pl
import pytest

import equipoise as eq

from support import REFERENCE, cell, load


def cases(group):
    """A decorator that gives a test each case of the group."""
    every = [case for name in ("simulated", "by_hand") for case in json.loads((REFERENCE / f"{name}.json").read_text())]
    return pytest.mark.parametrize("case", [pytest.param(c, id=c["name"]) for c in every if c["group"] == group])


def check_case(case):
    table = pl.DataFrame(case["data"]) if isinstance(case["data"], dict) else load(case["data"])
    names = {"eq": eq, "pl": pl, "cell": cell, "log": math.log, "d": table}
    if "refuses" in case:
        with pytest.raises(eq.EquipoiseError) as caught:
            eval(case["call"], names)
        assert [word for word in case["refuses"] if not re.search(rf"\b{word}\b", str(caught.value))] == []
        return
    names["r"] = eval(case["call"], names)
    assert case["expect"]
    for expression, expected in case["expect"].items():
        close = pytest.approx(expected, rel=case.get("rtol", 1e-6), abs=case.get("atol", 1e-9))
        assert eval(expression, names) == close, expression
