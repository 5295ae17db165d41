"""What someone needs in order to repeat a study and get the same numbers."""

import hashlib
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

from equipoise.data.files import File
from equipoise.methods.registry import resolve_method
from equipoise.numerics.threads import in_parallel
from equipoise.studies.records import plain
from equipoise.studies.study import Study
from equipoise.version import __version__

_PLACES = ("path", "scheduler")  # They name a machine, and change no result.
_LIBRARIES = ("numpy", "scipy", "polars", "scikit-learn")


def provenance(study: Study) -> Any:
    """Every setting with its default filled in, versions, and hashes. Files go by name, without their folders."""
    files = [data for data in study.data if isinstance(data, File)]
    settings = {
        "read": {name: value for file in files[:1] for name, value in vars(file).items() if name not in _PLACES},
        "weights": {**vars(study.options), "method": resolve_method(study.options.method)},
        "trim": study.trim,
        "truncate": study.truncation,
        "checks": study.checks,
        "questions": [{"kind": q.kind, **q.arguments, **vars(q.follow_up)} for q in study.questions],
        "compare": study.alternatives,
    }
    versions = {"equipoise": __version__, "python": platform.python_version()} | {n: version(n) for n in _LIBRARIES}
    hashes = {"data": [_fingerprint(file.path) for file in files], "study": study.source and _fingerprint(study.source)}
    return plain({"settings": settings, "versions": versions, "files": hashes})


def _fingerprint(path: Path) -> dict[str, str | None]:
    if path.is_dir():
        from equipoise.data.parquet import parquet_files

        files = parquet_files(path)
        digests = zip(in_parallel(_digest, files), files, strict=True)
        lines = "".join(f"{digest}  {file.relative_to(path).as_posix()}\n" for digest, file in digests)
        return {"name": path.resolve().name, "sha256": hashlib.sha256(lines.encode()).hexdigest()}
    return {"name": path.name, "sha256": _digest(path) if path.is_file() else None}  # A pipe cannot be read twice.


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
