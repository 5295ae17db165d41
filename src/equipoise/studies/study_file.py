"""Reading a study file."""

import tomllib
from pathlib import Path

from equipoise.errors import DataError, OptionError
from equipoise.studies.study import Study, make_study

FORMAT_VERSION = 1
MAX_BYTES = 1_000_000


def read_study(path: Path) -> Study:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise DataError(f"{str(path)!r} is past the limit of {MAX_BYTES:,} bytes.", "Is it a study file?")
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise DataError(f"Cannot read {str(path)!r}: {error.strerror}.", "Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise DataError(
            f"{str(path)!r} is not valid TOML: {error}.",
            "Save it as UTF-8, put text in quotes, and write paths with / rather than a backslash.",
        ) from None
    if (version := settings.pop("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise OptionError(
            f"{str(path)!r} has format_version {version!r}, and this release reads {FORMAT_VERSION}.",
            "Upgrade Equipoise.",
        )
    return make_study(settings, path)
