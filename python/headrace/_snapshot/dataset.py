"""A snapshot as a dataset."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, TypeVar

from headrace import _native, _storage
from headrace._dataset import MapDataset
from headrace._errors import DataError
from headrace._lowering import Lowering
from headrace._map_datasets import SourceMapDataset
from headrace._snapshot import manifest
from headrace._snapshot.folder import Folder
from headrace.sources import ArrayRecordDataSource

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class WholeFile:
    """A file instruction: its name is no pattern, and the file is not opened until it is read."""

    filename: str
    take: int
    skip: int = 0

    @property
    def examples_in_shard(self) -> int:
        return self.take


class Snapshot(ArrayRecordDataSource):
    """The stored elements. `explain()` shows this class's name."""

    def __init__(self, files: Sequence[WholeFile], digest: int) -> None:
        super().__init__(files)  # type: ignore[arg-type]
        self._content_digest = f"{len(self)}-{digest:016x}"


class SnapshotMapDataset(SourceMapDataset[T]):
    """It has no parent, so it goes to a worker or another machine without what made it."""

    _seeds_upstream: Sequence[tuple[int, int]] = ()
    _spec: Any = None

    def __init__(self, source: Snapshot, has_objects: bool, has_holes: bool) -> None:
        super().__init__(source)
        self._has_objects = has_objects
        self._drops_elements = has_holes

    @property
    def _element_spec(self) -> Any:
        if self._spec is None:
            raise NotImplementedError("The stages before the snapshot did not tell their spec.")
        return self._spec

    def _lower(self, lowering: Lowering) -> _native.Plan:
        return super()._lower(lowering).then(_native.unpack_stage(self._has_objects))

    def take_settings_of(self, upstream: Sequence[Any]) -> None:
        """Those that hold for a whole pipeline, wherever in it they are given."""
        if caps := [node._caps for node in upstream if hasattr(node, "_caps")]:
            self._caps = tuple(
                min(filter(None, each), default=None) for each in zip(*caps, strict=True)
            )
        if options := [n._pipeline_options for n in upstream if hasattr(n, "_pipeline_options")]:
            self._pipeline_options = functools.reduce(lambda one, two: one.merge(two), options)


def dataset_of(folder: Folder, contents: manifest.Manifest) -> SnapshotMapDataset[Any]:
    shards = contents.shards
    files = [WholeFile(folder.file(shard.name), shard.records) for shard in shards]
    has_objects = any(shard.has_objects for shard in shards)
    ds: SnapshotMapDataset[Any] = SnapshotMapDataset(
        Snapshot(files, contents.digest), has_objects, contents.holes > 0
    )
    ds._seeds_upstream = contents.seeds
    return ds


def shard_paths(path: str) -> list[str]:
    """Those of a whole snapshot."""
    load(path)
    return [_storage.join(path, shard.name) for shard in manifest.read(path).shards]


def load(path: str) -> MapDataset[Any]:
    folder = Folder(path)
    contents = manifest.read(folder.path)
    if contents.sequel is not None:
        raise DataError(f"The snapshot in {folder.name} is not finished.", folder.name)
    for shard in contents.shards:
        if (size := folder.size_of(shard.name)) != shard.size:
            fault = "is missing" if size is None else f"has {size:,} bytes, not {shard.size:,}"
            raise DataError(f"{shard.name} of the snapshot in {folder.name} {fault}.", folder.name)
    return dataset_of(folder, contents)
