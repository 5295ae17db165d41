"""Write a commented study file for a data file, in which to settle the analysis before seeing any outcome."""

import argparse
import os
from pathlib import Path

from equipoise.errors import DataError, OptionError

SUMMARY = "write a study file to start from"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help="a data file")
    parser.add_argument("--out", type=Path, default=Path("study.toml"), metavar="FILE", help="default: study.toml")


def execute(arguments: argparse.Namespace) -> int:
    from equipoise.data.tables import open_table
    from equipoise.report.output import write_files
    from equipoise.studies.starter import starter_text

    path: Path = arguments.out
    if path.suffix.lower() != ".toml":
        raise OptionError(f"A study file's name ends in .toml, unlike {str(path)!r}.", "Change --out.")
    if path.exists():
        raise DataError(f"{str(path)!r} exists already.", "Name another file with --out.")
    data = Path(os.path.relpath(arguments.data, path.parent)).as_posix()
    write_files({path: starter_text(open_table(arguments.data), data)})
    print(f"Wrote {path}. Fill in its formula, and then: equipoise run {path}")
    return 0
