"""Writing results to files: whole or not at all, and with text that stays text."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from equipoise.data.tables import Columns, make_frame
from equipoise.errors import DataError


def csv_text(columns: Columns) -> str:
    """A table as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    import polars as pl

    frame = make_frame(columns, "polars")
    names = pl.Series(frame.columns).str.replace(_FORMULA_START, "'$0")
    guarded = frame.with_columns(pl.col(pl.String).str.replace(_FORMULA_START, "'$0"))
    return str(guarded.rename(dict(zip(frame.columns, names, strict=True))).write_csv())


_FORMULA_START = r"^\s*[=+\-@]|^[\t\r]"


def write_files(contents: Mapping[Path, str | bytes], inputs: Iterable[Path] = ()) -> None:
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
            draft.write_bytes(content.encode() if isinstance(content, str) else content)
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
