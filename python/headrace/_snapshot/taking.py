"""`ds.snapshot`: opens the snapshot, waits for it, or writes it."""

import contextlib
import errno
import logging
import random
import time
from typing import Any

from headrace import _storage
from headrace._convert.encoding import Encoding
from headrace._dataset import MapDataset
from headrace._endless import never_ends
from headrace._lowering import ancestry
from headrace._snapshot import elements, manifest
from headrace._snapshot.dataset import dataset_of
from headrace._snapshot.folder import Folder
from headrace._snapshot.manifest import Manifest
from headrace._snapshot.recipe import Recipe
from headrace._snapshot.turns import LostTurnError, Turn
from headrace._snapshot.writing import Writer
from headrace._storage.urls import Path, StorageOptions

log = logging.getLogger("headrace")

_READ_ONLY = (errno.EROFS, errno.EACCES, errno.EPERM)
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 5.0
_SECONDS_OF_SILENCE = 10


def snapshot(
    ds: Any, path: Path, compression: str | None, storage_options: StorageOptions
) -> MapDataset[Any]:
    folder = Folder(_storage.as_path(path, storage_options))
    encoding = elements.encoding_for(compression)
    if never_ends(ds):
        raise ValueError("The dataset never ends. Take the snapshot before `repeat`.")
    recipe = Recipe(ds)
    found = _Visit(recipe, folder, encoding).finished()
    if changed := recipe.changed_code(found):
        log.warning(
            "The snapshot in %s may be out of date: the code of %s, or a value that it uses, has "
            "changed since it was written. Delete the folder to have it written anew.",
            folder.name,
            changed,
        )
    result = dataset_of(folder, found)
    result._seeds_upstream = recipe.seeds
    result.take_settings_of(list(ancestry(ds)))
    with contextlib.suppress(Exception):  # Most pipelines do not tell it.
        result._spec = ds._element_spec
    return result


class _Visit:
    def __init__(self, recipe: Recipe, folder: Folder, encoding: Encoding) -> None:
        self._recipe, self._folder, self._encoding = recipe, folder, encoding
        self._last_seen: str | None = None

    def finished(self) -> Manifest:
        if found := self._ready():
            return found
        try:
            self._folder.claim()
            with Turn(self._folder.path) as turn:
                while True:
                    try:
                        return self._await(turn) or self._write(turn)
                    except LostTurnError:
                        turn.withdraw()
        except OSError as error:
            if error.errno in _READ_ONLY and (found := self._readable_as_it_is()):
                return found
            raise

    def _own_manifest(self) -> Manifest | None:
        found = self._folder.manifest()
        if found is not None and (difference := self._recipe.difference_from(found)):
            raise ValueError(
                f"The snapshot in {self._folder.name} is that of another pipeline: {difference}. "
                "Choose another path, or delete the folder."
            )
        return found

    def _whole(self) -> Manifest | None:
        found = self._own_manifest()
        return found if found and not found.sequel and self._recipe.is_fresh(found) else None

    def _ready(self) -> Manifest | None:
        """Costs one look at the manifest's date, as long as that stays the same."""
        before, self._last_seen = self._last_seen, self._folder.stamp_of(manifest.NAME)
        found = None if before == self._last_seen else self._whole()
        return found if found and all(map(self._folder.is_untouched, found.shards)) else None

    def _readable_as_it_is(self) -> Manifest | None:
        """A copy that cannot be written to. Each record is still checked when it is read."""
        found = self._whole()
        if found and all(self._folder.size_of(shard.name) == shard.size for shard in found.shards):
            return found
        return None

    def _await(self, turn: Turn) -> Manifest | None:
        """What another process has finished, or None once it is this one's turn."""
        pause, began, has_told = _SHORTEST_PAUSE, time.monotonic(), False
        jitter = random.SystemRandom()
        while not turn.try_to_take():
            time.sleep(pause * jitter.uniform(0.5, 1.5))
            pause = min(1.2 * pause, _LONGEST_PAUSE)
            if found := self._ready():
                return found
            if not has_told and time.monotonic() - began > _SECONDS_OF_SILENCE:
                has_told = True
                log.warning(
                    "Waiting for the process that writes the snapshot in %s", self._folder.name
                )
        return self._ready()

    def _write(self, turn: Turn) -> Manifest:
        found, recipe = self._own_manifest(), self._recipe
        if recipe.reads_snapshot_in(self._folder.path):
            raise ValueError(f"The snapshot in {self._folder.name} would replace its own source.")
        if found is not None and not recipe.is_fresh(found):
            log.warning(
                "The snapshot in %s is written anew, as its sources have changed.",
                self._folder.name,
            )
            found = None
        if found is not None and found.sequel and found.is_stream != recipe.is_stream:
            found = None
        return Writer(recipe, self._folder, self._encoding, turn).complete(found)
