"""The `equipoise` command. Commands import the library only when they run, so that help is instant."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from equipoise.cli import compare, demo, init, run, simulate
from equipoise.errors import EquipoiseError
from equipoise.version import __version__

BAD_INPUT = 2
INTERRUPTED = 130


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="equipoise",
        description="Estimate what a treatment did from observational data, by propensity-score weighting.",
        epilog="Start with: equipoise demo",
    )
    parser.add_argument("--version", action="version", version=f"equipoise {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (demo, run, init, compare, simulate):
        name, summary = command.__name__.rpartition(".")[2], command.SUMMARY
        subparser = commands.add_parser(name, help=summary, description=command.__doc__, allow_abbrev=False)
        command.add_arguments(subparser)
        subparser.set_defaults(execute=command.execute)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A console that cannot show a label should still show the result.
    parsed = build_parser().parse_args(arguments)
    try:
        status = int(parsed.execute(parsed))
        sys.stdout.flush()
    except EquipoiseError as error:
        from equipoise.cli.wording import wording

        print(wording(parsed)(f"equipoise: {error.problem}\n{error.hint}".rstrip()), file=sys.stderr)
        return BAD_INPUT
    except MemoryError:
        print("equipoise: There is not enough memory.\nFrom Parquet, --stream needs far less.", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # The reader, such as `head`, has all that it wanted.
        _discard_output()
        return 0
    except OSError as error:  # Such as standard output sent to a full disk.
        _discard_output()
        print(f"equipoise: {error.strerror or error}.", file=sys.stderr)
        return BAD_INPUT
    return status


def _discard_output() -> None:
    """Python would try again to flush it on the way out, and print a traceback."""
    with suppress(io.UnsupportedOperation):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
