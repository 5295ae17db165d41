"""A Parquet file, or a folder of them, as parts that can each be read alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from equipoise.data.files import PARQUET, reading
from equipoise.data.streamed.parts import Source
from equipoise.data.tables import PolarsTable, Table
from equipoise.errors import DataError, listing
from equipoise.lazy import cached_property

_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"


def parquet_files(path: Path) -> list[Path]:
    """The file itself or, in the order of their rows, the files under a folder. Hidden ones are a writer's own."""
    if not path.is_dir():
        return [path]
    if (path / "_delta_log").exists() or any(path.glob("metadata/*.metadata.json")):
        raise DataError(
            f"{str(path)!r} is a Delta or Iceberg table, whose files include rows that were deleted.",
            "Pass polars.scan_delta() or polars.scan_iceberg() of it.",
        )
    found = (file.relative_to(path) for file in path.rglob("*") if file.suffix.lower() in PARQUET and file.is_file())
    shown = [file for file in found if not any(name.startswith(("_", ".")) and "=" not in name for name in file.parts)]
    if not shown:
        raise DataError(f"The folder {str(path)!r} has no Parquet file.", "Name a file, or a folder of *.parquet.")
    return [path / file for file in sorted(shown, key=Path.as_posix)]


@dataclass(frozen=True)
class Piece:
    """Consecutive rows of one file."""

    path: Path
    stamp: tuple[int, int]
    keys: Mapping[str, Any]  # The columns that its folders' names give it.
    start: int
    length: int
    clean: Callable[[pl.DataFrame], pl.DataFrame]

    def read(self, names: Sequence[str]) -> pl.DataFrame:
        with reading(self.path):
            stored = [name for name in names if name not in self.keys]
            rows = _scan(self.path).slice(self.start, self.length)
            frame = rows.select(pl.selectors.by_name(stored)).collect() if stored else pl.DataFrame()
            if _stamp(self.path) != self.stamp:
                raise DataError(f"{str(self.path)!r} has changed since it was first read.", "Fit the weights again.")
        keys = {name: pl.repeat(self.keys[name], self.length, eager=True) for name in names if name in self.keys}
        return self.clean(pl.DataFrame(frame.to_dict() | keys) if keys else frame)


@dataclass(frozen=True, eq=False)
class ParquetSource(Source):
    columns: tuple[str, ...]
    pieces: tuple[Piece, ...]
    repeatable = True

    @property
    def names(self) -> Sequence[str]:
        return self.columns

    @cached_property
    def sizes(self) -> Sequence[int]:
        return [piece.length for piece in self.pieces]

    def handles(self, names: Sequence[str]) -> Sequence[Piece]:
        return self.pieces

    @staticmethod
    def open(handle: Piece, names: Sequence[str]) -> Table:
        return PolarsTable(handle.read(names))

    def in_parts(self, longest: int) -> "ParquetSource":
        """With each file cut into equal parts of at most this many rows."""
        parts = []
        for piece in self.pieces:
            n_parts = -(-piece.length // longest)
            ends = [piece.length * i // n_parts for i in range(n_parts + 1)]
            parts += [replace(piece, start=ends[i], length=ends[i + 1] - ends[i]) for i in range(n_parts)]
        return replace(self, pieces=tuple(parts))

    def whole(self) -> pl.DataFrame:
        frames = [piece.read(self.columns) for piece in self.pieces]
        return pl.concat(frames, how="vertical_relaxed") if frames else pl.DataFrame()


def open_parquet(path: Path, clean: Callable[[pl.DataFrame], pl.DataFrame]) -> ParquetSource:
    """One piece for each file that has rows. Only the files' footers are read."""
    files = parquet_files(path)
    pieces, kinds = [], dict[str, tuple[Path, bool]]()
    columns: tuple[str, ...] = ()
    for file, keys in zip(files, _folder_keys([file.relative_to(path) for file in files]), strict=True):
        with reading(file):
            stamp, scan = _stamp(file), _scan(file)
            schema, length = scan.collect_schema(), scan.select(pl.len()).collect().item()
        if not length:
            continue
        names = tuple(dict.fromkeys((*schema, *keys)))
        if differing := sorted(set(columns := columns or names).symmetric_difference(names)):
            raise DataError(
                f"Only some of the files have {listing(map(repr, differing))}: compare {str(file)!r} with the first.",
                "Give every file in the folder the same columns.",
            )
        for name, dtype in schema.items():
            numeric = dtype.is_numeric() or dtype == pl.Boolean
            if dtype != pl.Null and (first := kinds.setdefault(name, (file, numeric)))[1] != numeric:
                raise DataError(
                    f"Column {name!r} holds numbers in just one of {str(first[0])!r} and {str(file)!r}.",
                    "Give it the same type in every file.",
                )
        own = {name: value for name, value in keys.items() if name not in schema}
        pieces.append(Piece(file.absolute(), stamp, own, 0, length, clean))
    return ParquetSource(columns, tuple(pieces))


def _folder_keys(files: Sequence[Path]) -> list[dict[str, Any]]:
    """What folders such as `year=2020` say of each file. A key whose values are all numbers is numeric."""
    keys: list[dict[str, Any]] = [
        {unquote(name): None if text == _NULL_KEY else unquote(text) for name, sign, text in pairs if sign}
        for pairs in ((folder.partition("=") for folder in file.parent.parts) for file in files)
    ]
    for name in {name for own in keys for name in own}:
        having = [own for own in keys if name in own]
        texts = pl.Series([own[name] for own in having], dtype=pl.String)
        typed = (texts.cast(dtype, strict=False) for dtype in (pl.Int64, pl.Float64))
        values = next((numbers for numbers in typed if numbers.null_count() == texts.null_count()), texts)
        for own, value in zip(having, values, strict=True):
            own[name] = value
    return keys


def _scan(file: Path) -> pl.LazyFrame:
    return pl.scan_parquet(file, glob=False, hive_partitioning=False)


def _stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, int(status.st_mtime)  # Machines that share a folder may not share its fractions of a second.
