import inspect
from pathlib import Path

from equipoise.methods.base import KINDS
from equipoise.methods.registry import METHODS

PAGE = Path(__file__).parents[2] / "docs" / "methods.md"
WORDS = {"binary": "two arms", "categorical": "more arms", "continuous": "dose"}


def row(method):
    support = method.support
    offered = [kind for kind in KINDS if getattr(support, kind)]
    options = []
    for name in inspect.signature(method).parameters:
        kinds = [kind for kind in offered if name not in support.options or kind in support.options[name].kinds]
        options.append(f"`{name}`" + ("" if kinds == offered else f" ({', '.join(WORDS[kind] for kind in kinds)})"))
    estimands = (", ".join(getattr(support, kind)) or "–" for kind in KINDS)
    return f"| {' | '.join([f'`{method.name}`', f'`eq.{method.__name__}`', *estimands, ', '.join(options)])} |"


def test_the_manuals_table_is_the_registrys():
    section = PAGE.read_text(encoding="utf-8").split("## What each method supports")[1].split("\n## ")[0]
    assert sorted(line for line in section.splitlines() if line.startswith("| `")) == sorted(map(row, METHODS.values()))
