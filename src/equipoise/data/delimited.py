"""The cells of a CSV or TSV file."""

import csv
import gzip
from collections.abc import Collection
from pathlib import Path

import polars as pl

from equipoise.data.header import SEARCHED_ROWS, find_header

SEPARATORS = ",\t;|"


def read_delimited(path: Path, expected: Collection[str]) -> tuple[pl.DataFrame, str]:
    """The cells from the header down, and their separator: the one that makes the most convincing header."""
    from bs4.dammit import UnicodeDammit

    raw = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    # A byte-order mark decides, and then the first encoding that fits. Statistical detectors misread number tables.
    text = UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if not text or text.isspace() or "\0" in text[:100]:
        raise ValueError("it is empty, or is not text")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = text.split("\n", SEARCHED_ROWS)[:SEARCHED_ROWS]
    headers = {mark: find_header([_split(line, mark) for line in lines], expected) for mark in SEPARATORS}
    separator = max(headers, key=lambda mark: headers[mark].merit)
    skipped = headers[separator].position
    cells = pl.read_csv(text.encode(), has_header=False, infer_schema=False, separator=separator, skip_lines=skipped)
    return cells, separator


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator), [])
