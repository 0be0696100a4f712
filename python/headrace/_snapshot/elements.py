"""A dataset's elements in their stored form, and their way into a file."""

import contextlib
import copy
import hashlib
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from headrace import _native
from headrace._built_in import BuiltInIterDataset, runs_user_code
from headrace._convert.encoding import Encoding
from headrace._dataset import MapDataset
from headrace._lowering import Demand, Lowering
from headrace._snapshot.dataset import Snapshot, WholeFile
from headrace._workers._distribute import _Distributed

HOLE: bytes = _native.store_element(None)

# One record to a chunk, so that a shuffled read costs no more than one in order.
_OPTIONS = {None: "group_size:1,uncompressed", "zstd": "group_size:1,zstd:3"}


def encoding_for(compression: str | None) -> Encoding:
    if compression not in list(_OPTIONS):
        raise ValueError(f"compression must be None or 'zstd', not {compression!r}")
    return Encoding.of("array_record", _OPTIONS[compression])


def store(element: Any) -> bytes:
    stored: bytes = _native.store_element(element)
    return stored


class _StoredIterDataset(BuiltInIterDataset[bytes]):
    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        stream = lowering.stream(self._parent, demand.but(history=True))
        stage = _native.store_stage(with_objects=not stream.is_native)
        return _native.apply_to_stream(stream, [stage], lowering.resources, 0, 1)


def stored(ds: Any) -> Any:
    """A stream of bytes, with the states of `ds`. A hole is None or `HOLE`."""
    if isinstance(ds, MapDataset):
        return _StoredIterDataset(ds.to_iter_dataset(allow_nones=True))
    is_own = isinstance(ds, _Distributed) and not (ds._placement.share or ds._placement.shard)
    if is_own and runs_user_code(ds._parent):
        # Bytes are the quickest thing for workers to send.
        ds = copy.copy(ds)
        ds._parents = (ds._parent.map(store),)
        return ds
    return _StoredIterDataset(ds)


@contextlib.contextmanager
def filling(path: str, encoding: Encoding, first_index: int) -> Iterator[_native.ShardFiller]:
    """The file appears if the block ends well."""
    writer = encoding.writer(path)
    filler = _native.ShardFiller(writer, first_index)
    try:
        yield filler
        writer.close()
    finally:
        filler.let_go()
        writer.abandon()


class Limits(NamedTuple):
    """A shard ends at whichever comes first."""

    bytes: int
    records: int
    seconds: float


def fill(
    filler: _native.ShardFiller, iterator: Any, limits: Limits, stops: Callable[[], bool] = bool
) -> bool:
    """False if the iterator has ended. The StopIteration of a user's function passes through."""
    deadline = time.monotonic() + limits.seconds
    while not filler.records or (
        filler.bytes < limits.bytes
        and filler.records < limits.records
        and time.monotonic() < deadline
        and not stops()
    ):
        if not filler.take_some(iterator._engine, limits.records - filler.records):
            return False
    return True


def take(filler: _native.ShardFiller, iterator: Any, records: int) -> None:
    with contextlib.suppress(StopIteration):  # A user's function ends a stream so.
        while filler.records < records:
            if not filler.take_some(iterator._engine, records - filler.records):
                break


def digest_of(element: bytes) -> str:
    return hashlib.sha256(element).hexdigest()


def records_of(path: str, records: int) -> MapDataset[bytes]:
    return MapDataset.source(Snapshot([WholeFile(path, records)], 0))


def digest_of_shard(path: str, records: int, first_index: int) -> int:
    filler = _native.ShardFiller(None, first_index)
    with contextlib.closing(iter(records_of(path, records))) as iterator:
        take(filler, iterator, records)
    return int(filler.digest)
