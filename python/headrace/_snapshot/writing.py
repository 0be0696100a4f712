"""Writes the shards that a snapshot lacks."""

import contextlib
import dataclasses
import functools
import json
import logging
from collections.abc import Iterator
from typing import Any

from headrace._built_in import Stepping
from headrace._convert.encoding import Encoding
from headrace._dataset import MapDataset
from headrace._errors import DataError
from headrace._iter_datasets import BatchIterDataset, PrefetchIterDataset
from headrace._snapshot import elements, manifest, spreading
from headrace._snapshot.folder import Folder
from headrace._snapshot.manifest import Manifest, Sequel, Shard
from headrace._snapshot.recipe import Recipe
from headrace._snapshot.tasks import ObstacleError
from headrace._snapshot.turns import LostTurnError, Turn
from headrace._workers._distribute import DistributedIterDataset

log = logging.getLogger("headrace")

# A shard ends at whichever limit comes first. The time grows from shard to shard, so that a crash
# loses a small part of the work, and a long job still has few files.
SHARD_BYTES = 512 << 20
SHARD_RECORDS = 1 << 22
_SHARD_SECONDS = [1.25**shard for shard in range(26)]


class _MismatchError(Exception):
    """The pipeline does not make again what it made before."""


def _state_of(iterator: Any) -> str | None:
    try:
        return json.dumps(iterator.get_state())
    except (AttributeError, NotImplementedError, RuntimeError, TypeError, ValueError):
        return None


def _limits_after(shards: int) -> elements.Limits:
    seconds = _SHARD_SECONDS[min(shards, len(_SHARD_SECONDS) - 1)]
    return elements.Limits(SHARD_BYTES, SHARD_RECORDS, seconds)


def _next_of(iterator: Any) -> bytes | None:
    return next((element or elements.HOLE for element in iterator), None)


def _goes_by_index(ds: Any) -> bool:
    while isinstance(
        ds, Stepping | BatchIterDataset | PrefetchIterDataset | DistributedIterDataset
    ):
        ds = ds._parent
    return isinstance(ds, MapDataset)


def _records_in(shards: list[Shard]) -> int:
    return sum(shard.records for shard in shards)


class Writer:
    """For the process whose turn it is."""

    def __init__(self, recipe: Recipe, folder: Folder, encoding: Encoding, turn: Turn) -> None:
        self._recipe, self._folder, self._encoding, self._turn = recipe, folder, encoding, turn
        self._manifest_stamp = folder.stamp_of(manifest.NAME)
        self._unlisted: str | None = None

    def complete(self, found: Manifest | None) -> Manifest:
        """Keeps what it can of the snapshot that was `found`, which is this pipeline's."""
        if found is not None:
            try:
                return self._go_on_with(found)
            except _MismatchError:
                log.warning(
                    "The snapshot in %s is written anew, as its pipeline cannot go back to where "
                    "it was, or makes other elements there.",
                    self._folder.name,
                )
        return self._write_after([], None, "")

    def _go_on_with(self, found: Manifest) -> Manifest:
        shards: list[Shard] = []
        for shard in found.shards:
            shards.append(shard if self._folder.is_untouched(shard) else self._mend(shard, shards))
        if found.sequel is not None:
            log.info("The snapshot in %s goes on from %d records", self._folder.name, found.records)
            return self._write_after(shards, found.sequel, self._recipe.changed_code(found))
        return self._publish(dataclasses.replace(found, shards=shards), sweeps=True)

    @contextlib.contextmanager
    def _elements_after(self, shards: list[Shard], state: str | None) -> Iterator[Any]:
        with contextlib.closing(iter(elements.stored(self._recipe.ds))) as iterator:
            if shards and not self._recipe.is_stream:
                iterator.set_state({"next_index": _records_in(shards)})
            elif shards:
                if state is None:
                    raise _MismatchError
                try:
                    iterator.set_state(json.loads(state))
                except (LookupError, NotImplementedError, TypeError, ValueError) as error:
                    raise _MismatchError from error
            yield iterator

    def _is_sound(self, shard: Shard, first_index: int) -> bool:
        if self._folder.size_of(shard.name) != shard.size:
            return False
        path = self._folder.file(shard.name)
        try:
            return elements.digest_of_shard(path, shard.records, first_index) == shard.digest
        except DataError:
            return False

    def _mend(self, shard: Shard, earlier: list[Shard]) -> Shard:
        first_index, stamp = _records_in(earlier), self._folder.stamp_of(shard.name)
        if stamp is not None and self._is_sound(shard, first_index):
            return dataclasses.replace(shard, stamp=stamp)
        log.warning(
            "%s of the snapshot in %s is %s, and is written again.",
            shard.name,
            self._folder.name,
            "missing" if stamp is None else "damaged",
        )
        path = self._folder.for_writing(shard.name)
        with (
            self._elements_after(earlier, shard.state) as iterator,
            elements.filling(path, self._encoding, first_index) as filler,
        ):
            elements.take(filler, iterator, shard.records)
            if filler.digest != shard.digest:
                raise _MismatchError
        return self._folder.shard(shard.name, filler, shard.state)

    def _write_after(self, shards: list[Shard], sequel: Sequel | None, changed: str) -> Manifest:
        # Taken before any reading, so that a source that changes meanwhile is found stale later.
        so_far = dataclasses.replace(self._recipe.empty_manifest(), shards=shards, sequel=sequel)
        log.info("Writing the snapshot in %s", self._folder.name)
        if not spreading.can_spread(self._recipe.ds, sequel):
            return self._write_here(so_far, changed)
        if changed and sequel is not None:
            so_far = dataclasses.replace(so_far, sequel=dataclasses.replace(sequel, parts=[]))
        spread = spreading.Spread(self._recipe.ds, self._folder, so_far, _limits_after)
        try:
            with contextlib.closing(spread.steps(self._encoding, self._turn.lease)) as steps:
                for count, step in enumerate(steps):
                    if changed and sequel is not None:
                        self._check_place(spread.first, sequel, changed)
                        changed = ""
                    so_far = self._publish(step, sweeps=count == 0 or step.sequel is None)
        except ObstacleError as obstacle:
            log.warning(
                "This process writes the snapshot in %s, and the workers only make its elements, "
                "as %s.",
                self._folder.name,
                obstacle,
            )
            return self._write_here(so_far, changed)
        return so_far

    def _write_here(self, so_far: Manifest, changed: str) -> Manifest:
        recipe, shards, sequel = self._recipe, list(so_far.shards), so_far.sequel
        manifest_of = functools.partial(dataclasses.replace, so_far, shards=shards, sequel=None)
        state = sequel.state if sequel else None
        with self._elements_after(shards, state) as iterator:
            first = _next_of(iterator)
            if sequel is not None:
                self._check_place(elements.digest_of(first) if first else None, sequel, changed)
            sweeps = True
            while True:
                shard, goes_on = self._write_shard(iterator, first, state, shards)
                shards.append(shard)
                state = _state_of(iterator) if recipe.is_stream and goes_on else None
                first = _next_of(iterator) if goes_on else None
                if first is None:
                    break
                self._publish(manifest_of(sequel=Sequel(state, elements.digest_of(first))), sweeps)
                sweeps = False
        if not recipe.is_stream and (records := manifest_of().records) != len(recipe.ds):
            raise RuntimeError(
                f"The dataset ended after {records:,} of its {len(recipe.ds):,} elements. "
                "A function of the pipeline may have raised StopIteration."
            )
        return self._publish(manifest_of(), sweeps=True)

    def _check_place(self, first: str | None, sequel: Sequel, changed: str) -> None:
        """Another element is no fault where the same code is given an index: it is just impure."""
        may_differ = _goes_by_index(self._recipe.ds) and not changed
        if first is None or not (may_differ or first == sequel.first):
            raise _MismatchError
        if changed:
            log.warning(
                "The snapshot in %s goes on, although the code of %s, or a value that it uses, has "
                "changed since it was begun. If that alters earlier elements, delete the folder.",
                self._folder.name,
                changed,
            )

    def _write_shard(
        self, iterator: Any, first: bytes | None, state: str | None, earlier: list[Shard]
    ) -> tuple[Shard, bool]:
        name = self._unlisted = self._folder.new_shard_name(len(earlier))
        with elements.filling(
            self._folder.file(name), self._encoding, _records_in(earlier)
        ) as filler:
            if goes_on := first is not None:
                filler.add(first)
                try:
                    goes_on = elements.fill(filler, iterator, _limits_after(len(earlier)))
                except StopIteration:  # A user's function ends a stream so.
                    goes_on = False
        return self._folder.shard(name, filler, state), goes_on

    def _publish(self, contents: Manifest, sweeps: bool) -> Manifest:
        # A process that has slept through its lease must not undo its successor's work.
        if not self._turn.is_held() or self._folder.stamp_of(manifest.NAME) != self._manifest_stamp:
            if self._unlisted is not None:
                self._folder.remove(self._unlisted)
            raise LostTurnError
        self._folder.publish(contents)
        self._manifest_stamp, self._unlisted = self._folder.stamp_of(manifest.NAME), None
        if sweeps:
            self._folder.sweep(contents)
        return contents
