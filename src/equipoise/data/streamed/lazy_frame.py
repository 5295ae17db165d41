"""A Polars LazyFrame as parts. Its query runs again in every pass."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import polars as pl

from equipoise.data.streamed.parts import Source, changed_rows
from equipoise.data.tables import PolarsTable, Table
from equipoise.errors import DataError
from equipoise.lazy import cached_property


@dataclass(frozen=True, eq=False)
class LazySource(Source):
    query: pl.LazyFrame
    length: int  # Of every part but the last.

    @cached_property
    def names(self) -> Sequence[str]:
        with _running():
            return self.query.collect_schema().names()

    @cached_property
    def sizes(self) -> Sequence[int]:
        with _running():
            n_rows = self.query.select(pl.len()).collect(engine="streaming").item()
        return [min(self.length, n_rows - start) for start in range(0, n_rows, self.length)]

    def handles(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Polars does not promise batches of an exact size, so they are cut again."""
        with _running():
            batches = self.query.select(pl.selectors.by_name(names)).collect_batches(chunk_size=self.length)
            waiting: list[pl.DataFrame] = []
            for size in self.sizes:
                while sum(map(len, waiting)) < size:
                    if (batch := next(batches, None)) is None:
                        raise changed_rows()
                    waiting.append(batch)
                rows = pl.concat(waiting)
                waiting = [rows.slice(size)] if len(rows) > size else []
                yield rows.head(size)
            if waiting or any(map(len, batches)):
                raise changed_rows()

    @staticmethod
    def open(handle: pl.DataFrame, names: Sequence[str]) -> Table:
        return PolarsTable(handle)


@contextmanager
def _running() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, OSError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise DataError(f"The LazyFrame's query failed: {cause}.", "Correct the query or its files.") from error
