"""Random pipelines that can be built under Headrace and under Grain.

A recipe is a tuple of a stage's name, its parent's recipe (or a list of them), and its arguments.
"""

import collections
import itertools
import json
import zlib

import numpy as np
from hypothesis import strategies as st

Pair = collections.namedtuple("Pair", "left right")


def digest(element):
    """A number that depends on all of an element, whatever earlier stages have made of it."""
    return zlib.crc32(repr(element).encode()) % 1000


MAPS = {
    "number": digest,
    "float": lambda x: digest(x) / 7,
    "mixed_numbers": lambda x: [digest(x), digest(x) / 2, True, np.int8(3)][digest(x) % 4],
    "huge": lambda x: digest(x) << 56,
    "text": lambda x: "é" * (digest(x) % 4),
    "bytes": lambda x: b"%d" % digest(x),
    "scalar": lambda x: np.float32(digest(x)),
    "array": lambda x: np.arange(6, dtype=np.int16).reshape(2, 3).T * (digest(x) % 99),
    "zero_d": lambda x: np.array(digest(x), np.uint16),
    "empty": lambda x: {"list": [], "array": np.zeros((0, 2)), "n": digest(x), "none": None},
    "dict": lambda x: {
        "z": digest(x),
        "a": np.full(2, digest(x), np.float32),
        "m": digest(x) > 500,
    },
    "nested": lambda x: (Pair(digest(x), [1.5, digest(x)]), {2: b"x", 1: digest(x)}),
    "ordered": lambda x: collections.OrderedDict(z=digest(x), a="x"),
    "ragged": lambda x: np.zeros(digest(x) % 11 // 10),
    "some_none": lambda x: None if digest(x) % 4 == 0 else digest(x),
}


def draw(element, rng):
    return digest(element), int(rng.integers(1000)), rng.random(), int(rng.integers(9, dtype="u1"))


def passes(element):
    return digest(element) % 3 != 0


def _selection(lib, pairs):
    class Selection(lib.transforms.DatasetSelectionMap):
        def __len__(self):
            return len(pairs)

        def __getitem__(self, index):
            return pairs[index % len(pairs)]

    return Selection()


def _subclassed_map(lib, parent):
    class Doubled(lib.MapDataset):
        def __len__(self):
            return 2 * min(len(self._parent), 1000)

        def __getitem__(self, index):
            return self.slice(index) if isinstance(index, slice) else self._parent[index // 2]

    return Doubled(parent)


def _subclassed_iter(lib, parent):
    class Numbering(lib.DatasetIterator):
        count = 0

        def __next__(self):
            element = next(self._parent)
            self.count += 1
            return self.count, element

        def get_state(self):
            return {"inner": self._parent.get_state(), "count": self.count}

        def set_state(self, state):
            self._parent.set_state(state["inner"])
            self.count = state["count"]

    class Numbered(lib.IterDataset):
        def __iter__(self):
            return Numbering(iter(self._parent))

    return Numbered(parent)


STAGES = {
    "range": lambda lib, _, *bounds: lib.MapDataset.range(*bounds),
    "list": lambda lib, _, n: lib.MapDataset.source(list(range(100, 100 + n))),
    "array": lambda lib, _, n: lib.MapDataset.source(np.arange(2 * n).reshape(n, 2)),
    "sequence": lambda lib, _, n: lib.MapDataset.source(collections.UserList("abcdefghij"[:n])),
    "source": lambda lib, ds: lib.MapDataset.source(ds),
    "seed": lambda lib, ds, seed: ds.seed(seed),
    "shuffle": lambda lib, ds, seed: ds.shuffle(seed),
    "slice": lambda lib, ds, bounds, wrap: ds.slice(slice(*bounds), wrap),
    "reindex": lambda lib, ds, indices, kind: ds.slice(kind(indices)),
    "repeat": lambda lib, ds, epochs, reseed: ds.repeat(epochs, reseed_each_epoch=reseed),
    "map": lambda lib, ds, name: ds.map(MAPS[name]),
    "map_with_index": lambda lib, ds: ds.map_with_index(lambda i, x: (int(i), digest(x))),
    "random_map": lambda lib, ds, seed: ds.random_map(draw, seed=seed),
    "filter": lambda lib, ds: ds.filter(passes),
    "batch": lambda lib, ds, size, drop: ds.batch(size, drop_remainder=drop),
    "batch_fn": lambda lib, ds, size, drop: ds.apply(lib.transforms.Batch(size, drop, tuple)),
    "mix": lambda lib, parts, weights: lib.MapDataset.mix(parts, weights and weights[: len(parts)]),
    "concatenate": lambda lib, parts: lib.MapDataset.concatenate(parts),
    "select": lambda lib, parts, pairs: lib.MapDataset.select_from_datasets(
        parts, _selection(lib, [(which % len(parts), index) for which, index in pairs])
    ),
    "map_subclass": _subclassed_map,
    "to_iter": lambda lib, ds, threads, nones: ds.to_iter_dataset(
        lib.ReadOptions(threads, 20), allow_nones=nones
    ),
    "iter_subclass": _subclassed_iter,
}


def build(lib, recipe):
    name, parent, *arguments = recipe
    if isinstance(parent, list):
        parent = [build(lib, each) for each in parent]
    elif parent is not None:
        parent = build(lib, parent)
    return STAGES[name](lib, parent, *arguments)


def stage(name, parent, *arguments):
    return st.tuples(st.just(name), parent, *arguments)


seeds = st.integers(0, 2**32 - 1)
weights = st.none() | st.lists(st.floats(0.05, 5), min_size=3, max_size=3)
_bound = st.none() | st.integers(-12, 12)


def steps_after(parent):
    return [
        stage("seed", parent, seeds),
        stage("map", parent, st.sampled_from(list(MAPS))),
        stage("map_with_index", parent),
        stage("random_map", parent, st.none() | seeds),
        stage("filter", parent),
        stage("batch", parent, st.integers(1, 5), st.booleans()),
        stage("batch_fn", parent, st.integers(1, 5), st.booleans()),
    ]


def _map_stages(parent):
    several = st.lists(parent, min_size=1, max_size=3)
    indices = st.lists(st.integers(0, 30), min_size=1, max_size=9)
    return st.one_of(
        *steps_after(parent),
        stage("shuffle", parent, st.none() | seeds),
        stage(
            "slice",
            parent,
            st.tuples(_bound, _bound, st.sampled_from([1, 2, 3, -1])),
            st.booleans(),
        ),
        stage("reindex", parent, indices, st.sampled_from([list, collections.UserList])),
        stage("repeat", parent, st.none() | st.integers(1, 3), st.booleans()),
        stage("source", parent),
        stage("map_subclass", parent),
        stage("mix", several, weights),
        stage("concatenate", several),
        stage(
            "select",
            several,
            st.lists(st.tuples(st.integers(0, 2), st.integers(0, 30)), min_size=1),
        ),
    )


_sources = st.one_of(
    stage("range", st.none(), st.integers(-5, 5), st.integers(6, 40), st.integers(1, 3)),
    stage("list", st.none(), st.integers(0, 30)),
    stage("array", st.none(), st.integers(1, 30)),
    stage("sequence", st.none(), st.integers(1, 10)),
)


def layered(start, extend, depth):
    """Chains of up to `depth` stages; st.recursive would mostly give short ones."""
    layers = [start]
    for _ in range(depth):
        layers.append(extend(layers[-1]))
    return st.integers(0, depth).flatmap(layers.__getitem__)


map_recipes = layered(stage("seed", _sources, seeds), _map_stages, 4)
streams = stage("to_iter", map_recipes, st.sampled_from([0, 1, 4]), st.booleans())
iter_recipes = layered(
    streams, lambda parent: st.one_of(*steps_after(parent), stage("iter_subclass", parent)), 4
)


def through_json(state):
    return json.loads(json.dumps(state))


def trace(iterator, limit=25):
    """The first elements, each with the state after it, and how the stream went on from there."""
    steps = []
    try:
        for element in itertools.islice(iterator, limit):
            steps.append((element, through_json(iterator.get_state())))
    except (ValueError, TypeError) as error:
        return steps, ValueError if isinstance(error, ValueError) else TypeError
    return steps, through_json(iterator.get_state())
