"""Whether a snapshot is that of a pipeline."""

import functools
import itertools
import os
from typing import Any

from headrace import _seeds
from headrace._dataset import MapDataset
from headrace._fingerprint import files, stages
from headrace._fingerprint.values import digest_of
from headrace._snapshot import code
from headrace._snapshot.dataset import Snapshot
from headrace._snapshot.manifest import Manifest


class Recipe:
    def __init__(self, ds: Any) -> None:
        self.ds = ds
        self.is_stream = not isinstance(ds, MapDataset)
        self.seeds = [(int(seed), depth) for seed, depth in _seeds.seeds_upstream(ds)]
        self._code = code.digests_of(ds)  # Before it runs, which may change its state.
        self._listing = stages.Listing(ds)
        self._files = digest_of(list(map(files.stamp_of, self._listing.sources)))

    @functools.cached_property
    def _contents(self) -> str:
        """This reads the sources, so that a copy of them, or a new date, makes nothing stale."""
        return digest_of(list(map(files.content_of, self._listing.sources)))

    def reads_snapshot_in(self, folder: str) -> bool:
        sources = self._listing.sources
        folders = (os.path.dirname(each.paths[0]) for each in sources if isinstance(each, Snapshot))
        return os.path.realpath(folder) in map(os.path.realpath, folders)

    def empty_manifest(self) -> Manifest:
        pipeline = self._listing.lines, self.is_stream, self.seeds, code.SCHEME, self._code
        return Manifest(*pipeline, self._files, self._contents, [], None)

    def is_fresh(self, found: Manifest) -> bool:
        return found.files == self._files or found.contents == self._contents

    def changed_code(self, found: Manifest) -> str:
        """The Python stages that seem to have changed, if any."""
        if found.code_scheme != code.SCHEME:
            return ""
        then = set(found.code)
        return ", ".join(dict.fromkeys(stage[0] for stage in self._code if stage not in then))

    def difference_from(self, found: Manifest) -> str | None:
        pairs = itertools.zip_longest(found.stages, self._listing.lines)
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
