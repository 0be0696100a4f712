"""A dataset's elements in their stored form, and their way into a file."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

from headrace import _native
from headrace._built_in import BuiltInIterDataset, runs_user_code
from headrace._convert.encoding import Encoding
from headrace._dataset import MapDataset
from headrace._lowering import Demand, Lowering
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
