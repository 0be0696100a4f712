"""Whether a snapshot is that of a pipeline."""

import functools
import itertools
import os
from typing import Any

from headrace import _fingerprint, _seeds
from headrace._dataset import MapDataset
from headrace._fingerprint import files, stages
from headrace._fingerprint.values import digest_of
from headrace._snapshot.dataset import Snapshot
from headrace._snapshot.manifest import Manifest


class Recipe:
    def __init__(self, ds: Any) -> None:
        self.ds = ds
        self.is_stream = not isinstance(ds, MapDataset)
        self.seeds = [(int(seed), depth) for seed, depth in _seeds.seeds_upstream(ds)]
        self._description = _fingerprint.describe(ds)

    @property
    def files(self) -> str:
        return self._description.files

    @functools.cached_property
    def contents(self) -> str:
        """This reads the sources, so that a copy of them, or a new date, makes nothing stale."""
        return digest_of(list(map(files.content_of, stages.Listing(self.ds).sources)))

    def reads_snapshot_in(self, folder: str) -> bool:
        sources = stages.Listing(self.ds).sources
        folders = (os.path.dirname(each.paths[0]) for each in sources if isinstance(each, Snapshot))
        return os.path.realpath(folder) in map(os.path.realpath, folders)

    def empty_manifest(self) -> Manifest:
        lines = list(self._description.stages)
        return Manifest(lines, self.is_stream, self.seeds, self.files, self.contents, [], None)

    def is_fresh(self, found: Manifest) -> bool:
        return found.files == self.files or found.contents == self.contents

    def difference_from(self, found: Manifest) -> str | None:
        pairs = itertools.zip_longest(found.stages, self._description.stages)
        for number, (old, new) in enumerate(pairs, 1):
            if old != new:
                return f"stage {number} was {old or 'not there'}, and is now {new or 'gone'}"
        # A MapDataset and its stream have the same snapshot, unless the first has holes.
        if found.is_stream == self.is_stream or found.sequel or not self.is_fresh(found):
            return None
        if self.is_stream and found.holes:
            return "it was a MapDataset with holes, and is now a stream without them"
        if not self.is_stream and found.records != len(self.ds):
            return "it was a stream, and is now a MapDataset with holes"
        return None
