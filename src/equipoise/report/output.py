"""Writing results to files: whole or not at all, and with text that stays text."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from equipoise.data.tables import Columns, make_frame
from equipoise.errors import DataError
from equipoise.numerics.blocks import spans

_FORMULA_START = r"^\s*[=+\-@]|^[\t\r]"
_CSV_ROWS = 500_000


def csv_pieces(columns: Columns) -> Iterator[str]:
    """`csv_text` in pieces, so that a long table's text is never held whole."""
    n_rows = len(next(iter(columns.values())))
    for span in spans(n_rows, _CSV_ROWS):
        yield csv_text({name: values[span] for name, values in columns.items()}, header=span.start == 0)


def csv_text(columns: Columns, *, header: bool = True) -> str:
    """A table as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    import polars as pl

    frame = make_frame(columns, "polars")
    names = pl.Series(frame.columns).str.replace(_FORMULA_START, "'$0")
    guarded = frame.with_columns(pl.col(pl.String).str.replace(_FORMULA_START, "'$0"))
    return str(guarded.rename(dict(zip(frame.columns, names, strict=True))).write_csv(include_header=header))


def write_files(contents: Mapping[Path, str | bytes | Iterator[str]], inputs: Iterable[Path] = ()) -> None:
    """Write every file or none, and never over one of `inputs`. Folders are made as needed."""
    for source in inputs:
        if any(path.exists() and path.samefile(source) for path in contents):
            raise DataError(f"Writing the results would overwrite {str(source)!r}.", "Choose another place for them.")
    drafts = {path: path.with_name(f".{path.name}.{os.getpid()}.part") for path in contents}
    try:
        for path, draft in drafts.items():
            if path.is_dir():
                raise IsADirectoryError(0, "a folder has that name")
            path.parent.mkdir(parents=True, exist_ok=True)
            content = contents[path]
            pieces: Iterable[str | bytes] = [content] if isinstance(content, str | bytes) else content
            with draft.open("wb") as file:
                file.writelines(piece.encode() if isinstance(piece, str) else piece for piece in pieces)
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise DataError(
            f"Cannot write {str(path)!r}: {error.strerror}.", "Choose another place, or make room."
        ) from None
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()
