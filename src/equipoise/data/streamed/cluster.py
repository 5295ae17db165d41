"""Passes on Dask distributed. Parts stay on the workers, and so does each per-row array once it has been sent."""

import hashlib
import io
import pickle
import threading
from collections import OrderedDict
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from functools import cache, partial
from operator import attrgetter
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary

import numpy as np

from equipoise.data.streamed.parts import Pass, Reading, Runner, Source
from equipoise.data.tables import Library, PandasTable, Table, named_columns
from equipoise.errors import DataError, OptionError
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array
from equipoise.numerics.blocks import Matrix
from equipoise.numerics.threads import serial_blas

try:
    import cloudpickle  # type: ignore[import-untyped]
    import distributed
except ImportError:
    raise OptionError("A cluster needs Dask distributed.", "Install it: pip install 'equipoise[dask]'.") from None

KEPT_ARRAYS = 8  # An iteration needs at most five.
MAX_ATTEMPTS = 4
MAX_COEFFICIENTS = 20_000  # In a table no longer than this, a vector of them could be mistaken for a column.
CONNECT_SECONDS = 10


@cache
def _connect(address: str) -> Any:
    try:
        return distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise OptionError(
            f"Cannot reach a Dask scheduler at {address!r}: {str(error).rstrip('.')}.",
            "Give the address that `dask scheduler` prints, which begins with tcp:// or tls://.",
        ) from None


def _client(address: str | None) -> Any:
    if address is not None:
        if _connect(address).status != "running":
            _connect.cache_clear()
        return _connect(address)
    try:
        return distributed.get_client()
    except ValueError:
        raise OptionError(
            "A Dask DataFrame needs a running cluster, and there is no client.",
            "Start one first: dask.distributed.Client(), or Client(address) for other machines.",
        ) from None


@dataclass(frozen=True, eq=False)
class DaskSource(Source):
    """A Dask DataFrame, computed once and held by the workers."""

    data: Any
    library: Library = "pandas"
    _held: dict[Any, list[Any]] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_held": {}}

    @cached_property
    def names(self) -> Sequence[str]:
        return list(named_columns(self.data.columns))

    @property
    def _partitions(self) -> list[Any]:
        client = _client(None)
        if client.id not in self._held:
            self._held[client.id] = client.compute(self.data.to_delayed())
        return self._held[client.id]

    @cached_property
    def _lengths(self) -> list[int]:
        return self._of_each(len, self._partitions)

    @cached_property
    def sizes(self) -> Sequence[int]:
        return [length for length in self._lengths if length]

    def handles(self, names: Sequence[str]) -> list[Any]:
        return [partition for partition, length in zip(self._partitions, self._lengths, strict=True) if length]

    @staticmethod
    def open(handle: Any, names: Sequence[str]) -> Table:
        return PandasTable(handle)

    def index(self) -> Any:
        first, *others = self._of_each(attrgetter("index"), self.handles(()))
        return first.append(others)

    @staticmethod
    def _of_each(function: Callable[[Any], Any], partitions: list[Any]) -> list[Any]:
        client = _client(None)
        return list(client.gather(client.map(function, partitions, pure=False)))


class Cluster(Runner):
    """Dask computes a lost part again from its source. What was sent from here is sent again."""

    def __init__(self, address: str | None = None) -> None:
        self._address = address
        self._client_id: str | None = None
        self._lock = threading.Lock()
        self._prepared: WeakKeyDictionary[Reading, list[Any]] = WeakKeyDictionary()
        self._sent: OrderedDict[Any, list[Any]] = OrderedDict()

    def __reduce__(self) -> tuple[type, tuple[str | None]]:
        return Cluster, (self._address,)

    def results(self, job: Pass) -> Generator[Any, None, None]:
        client, done = _client(self._address), 0
        for _ in range(MAX_ATTEMPTS):
            futures: list[Any] = []
            try:
                with self._lock:
                    futures = self._submit(client, job, done)
                while futures:
                    yield futures[0].result()
                    del futures[0]
                    done += 1
                return
            except (CancelledError, distributed.KilledWorker, OSError) as error:
                cause = type(error).__name__
                with self._lock:
                    self._sent.clear()
            finally:
                for future in futures:
                    future.release()
        raise DataError(
            f"The cluster lost the same work {MAX_ATTEMPTS} times ({cause}).",
            "See the workers' logs. They may need more memory, or smaller partitions.",
        )

    def _submit(self, client: Any, job: Pass, first: int) -> list[Any]:
        if client.id != self._client_id:
            self._client_id = client.id
            self._prepared.clear()
            self._sent.clear()
        prepared = self._prepare(client, job)
        places = cache(lambda: _places(client, prepared))
        rows = [self._send(client, values, job.spans, places) for values in job.rows]
        work = _without_rows(job.work, job.spans[-1].stop)
        columns = (column[first:] for column in (prepared, *rows))
        # Dask makes a large keyword argument a task under that keyword, which two passes would then share.
        return list(client.map(partial(_work, work), *columns, key=f"pass-{uuid4().hex}", pure=False))

    def _prepare(self, client: Any, job: Pass) -> list[Any]:
        """Its slices are part of each task, so that the scheduler can repeat one unaided. They are masks, so small."""
        reading = job.reading
        if (prepared := self._prepared.get(reading)) is None:
            rows = ([values[..., span] for span in job.spans] for values in reading.rows)
            handles = job.source.handles(reading.names)
            prepared = client.map(_load, list(map(_Opaque, job.loaders)), list(handles), *rows, pure=False)
            if reading.kept:
                self._prepared[reading] = prepared
        return list(prepared)

    def _send(self, client: Any, values: Array, spans: Sequence[slice], places: Callable[[], list[str]]) -> list[Any]:
        """Each part's slice, beside that part. An array is known by its content, so none is ever out of date."""
        if values.strides[-1] == 0:
            return [_Repeated(values[..., :1].copy(), span.stop - span.start) for span in spans]
        key = (values.shape, values.dtype.str, hashlib.sha256(np.ascontiguousarray(values).data).digest())
        if key not in self._sent or any(future.status != "finished" for future in self._sent[key]):
            sent: dict[int, Any] = {}
            for worker in dict.fromkeys(places()):
                own = {i: values[..., spans[i]].copy() for i, place in enumerate(places()) if place == worker}
                scattered = client.scatter(list(own.values()), workers=[worker], hash=False, timeout=CONNECT_SECONDS)
                sent.update(zip(own, scattered, strict=True))
            self._sent[key] = [sent[i] for i in range(len(spans))]
        self._sent.move_to_end(key)
        if len(self._sent) > KEPT_ARRAYS:
            self._sent.popitem(last=False)
        return self._sent[key]


def _places(client: Any, prepared: list[Any]) -> list[str]:
    """The worker that holds each part."""
    distributed.wait(prepared)  # type: ignore[no-untyped-call]
    holders = client.who_has(prepared)
    for future in prepared:
        if not holders.get(future.key):
            future.result()  # Raises the error that it met, if that is why.
            raise CancelledError
    return [holders[future.key][0] for future in prepared]


@dataclass(frozen=True)
class _Opaque:
    """Keeps Dask from looking inside a function's arguments for tasks."""

    function: Callable[..., Any]


@dataclass(frozen=True)
class _Repeated:
    """A slice that is the same in every row."""

    first: Array
    length: int


@serial_blas
@np.errstate(all="ignore")
def _load(loader: _Opaque, handle: Any, *rows: Array) -> Any:
    return loader.function(handle, *rows)


@serial_blas
@np.errstate(all="ignore")
def _work(work: bytes, prepared: Any, *rows: Array | _Repeated) -> Any:
    slices = (
        np.broadcast_to(r.first, (*r.first.shape[:-1], r.length)) if isinstance(r, _Repeated) else r for r in rows
    )
    return pickle.loads(work)(prepared, *slices)


class _LeftBehind:
    """Stands for something the size of the table, which a block function can reach but must not use."""


def _without_rows(function: Callable[..., Any], n_rows: int) -> bytes:
    """A block function often closes over an object that also holds whole columns. Those stay here."""

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            whole = n_rows > MAX_COEFFICIENTS and isinstance(value, np.ndarray) and value.shape[-1:] == (n_rows,)
            return (_LeftBehind, ()) if whole or isinstance(value, Matrix | Table) else super().reducer_override(value)

    file = io.BytesIO()
    Pickler(file).dump(function)
    return file.getvalue()
