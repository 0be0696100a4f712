"""Packs sequences of many lengths into rows of one."""

from __future__ import annotations

import collections
import enum
import functools
import operator
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from headrace import _native, _tree
from headrace._built_in import BuiltInIterDataset, positive
from headrace._dataset import IterDataset
from headrace._lowering import Demand, Lowering, ancestry
from headrace._packing_values import Feature, HostValues, Nesting, leaves_at
from headrace._steps import Step
from headrace._streams import MixedIterDataset

T = TypeVar("T")

# The key of each field of a row, with the key of its feature and the engine's number for its part.
Outputs = dict[str, tuple[str, int]]


def _numberings(key: str) -> Outputs:
    return {f"{key}_segment_ids": (key, 1), f"{key}_positions": (key, 2)}


def _length(key: str, length: Any) -> int:
    # Positions are int32.
    if not 0 <= operator.index(length) < 2**31:
        raise ValueError(f"The length of {key!r} must lie in [0, 2**31), got {length}.")
    return operator.index(length)


def _check_length_struct(lengths: Any) -> None:
    keys = list(lengths) if isinstance(lengths, Mapping) else []
    if not keys or not all(isinstance(key, str) for key in keys):
        raise ValueError(f"length_struct must be a dict from names to lengths, got {lengths!r}.")


def _words_of(seed: int) -> list[int]:
    seed = operator.index(seed)
    if seed < 0:
        raise ValueError(f"The seed must not be negative, got {seed}.")
    return [(seed >> shift) % 2**32 for shift in range(0, seed.bit_length(), 32)]


def _prepare(
    lowering: Lowering,
    stream: _native.Stream,
    features: Sequence[Feature],
    outputs: Outputs,
    takes_containers: bool,
) -> tuple[_native.Stream, _native.PackFormat]:
    """A packer's input and format. Python has a part in it only where it must."""
    host = None
    if not stream.is_native or any(feature.needs_python for feature in features):
        host = lowering.hold(HostValues, features, takes_containers)
        if stream.is_native:
            stream = lowering.ahead(stream)
        else:
            keys = {feature.key for feature in features if feature.length is not None}
            stream = _native.apply_to_stream(
                stream, [_native.importer(keys)], lowering.resources, 0, 1
            )
    places = {feature.key: index for index, feature in enumerate(features)}
    fields = [(name, places[key], part) for name, (key, part) in outputs.items()]
    return stream, _native.PackFormat([feature.lowered() for feature in features], fields, host)


class _BinPackIterDataset(BuiltInIterDataset[Any]):
    _is_best_fit: bool

    def __init__(
        self,
        parent: IterDataset[Any],
        *,
        length_struct: Any,
        num_packing_bins: int,
        seed: int = 0,
        shuffle_bins: bool = True,
        shuffle_bins_group_by_feature: str | None = None,
        meta_features: Sequence[str] = (),
        pack_alignment_struct: Any = None,
        padding_struct: Any = None,
        max_sequences_per_bin: int | None = None,
    ) -> None:
        """
        Args:
            parent: Gives dicts of arrays or scalars. Keys that are no feature are left out.
            length_struct: The length of a row, for each feature.
            num_packing_bins: How many rows are open. All are emitted once an example fits none.
            seed: For the shuffle.
            shuffle_bins: Whether the rows of each group are shuffled.
            shuffle_bins_group_by_feature: Shuffled rows are then sorted by the mean of this
                field's distinct non-zero values.
            meta_features: These get no segment ids or positions. One that is not in
                `length_struct` becomes a list of the values of the row's examples.
            pack_alignment_struct: For each feature, a number that divides each example's start.
            padding_struct: For each feature, the value to pad with instead of zero.
            max_sequences_per_bin: The most examples in one row.
        """
        super().__init__(parent)
        self._length_struct = length_struct
        self._bins = min(positive("num_packing_bins", num_packing_bins), 2**32 - 1)
        self._seed_words = _words_of(seed) if shuffle_bins else None
        self._group_by = shuffle_bins_group_by_feature if shuffle_bins else None
        self._meta_features = meta_features
        self._alignments = pack_alignment_struct
        self._paddings = padding_struct
        most = sys.maxsize if max_sequences_per_bin is None else max_sequences_per_bin
        self._most_segments = min(positive("max_sequences_per_bin", most), sys.maxsize)

    def _keys(self) -> list[str]:
        return list(dict.fromkeys([*self._length_struct, *self._meta_features]))

    def _nesting(self) -> Nesting:
        nested = {
            key: lengths
            for key, lengths in self._length_struct.items()
            if isinstance(lengths, Mapping | list | tuple)
        }
        for key in nested:
            if key not in self._meta_features:
                raise ValueError(f"{key!r} is nested, so it must be marked as a meta feature.")
        return Nesting(nested, [key for key in self._keys() if key not in nested])

    def _setting(self, name: str, struct: Any, key: str, default: Any) -> list[Any]:
        """For each leaf of a feature."""
        lengths = self._length_struct[key]
        if struct is None:
            return [default] * len(_tree.leaves(lengths))
        try:
            return leaves_at(lengths, struct[key])
        except (LookupError, TypeError) as error:
            raise ValueError(f"{name} must have the structure of length_struct.") from error

    def _features(self, nesting: Nesting) -> list[Feature]:
        features = []
        for key in self._keys():
            is_meta = key in self._meta_features
            if self._length_struct.get(key) is None:
                if not is_meta:
                    raise ValueError(f"{key!r} has no length, so it must be a meta feature.")
                features.append(Feature(key, None, is_meta))
                continue
            for leaf, length, alignment, padding in zip(
                nesting.keys_of(key),
                _tree.leaves(self._length_struct[key]),
                self._setting("pack_alignment_struct", self._alignments, key, 1),
                self._setting("padding_struct", self._paddings, key, None),
                strict=True,
            ):
                alignment = min(positive(f"The alignment of {key!r}", alignment), 2**31)
                features.append(Feature(leaf, _length(key, length), is_meta, alignment, padding))
        return features

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        _check_length_struct(self._length_struct)
        nesting = self._nesting()
        features = self._features(nesting)
        numberings: Outputs = {}
        for feature in features:
            numberings |= {} if feature.is_meta else _numberings(feature.key)
        outputs = {feature.key: (feature.key, 0) for feature in features} | numberings
        is_ordered = isinstance(self._length_struct, collections.OrderedDict)
        if not is_ordered:
            outputs = dict(sorted(outputs.items()))
        if self._group_by is not None and self._group_by not in outputs:
            raise KeyError(f"Cannot group by {self._group_by!r}: a row has {list(outputs)}.")

        stream = lowering.stream(self._parent, demand.but(history=True, unit=1))
        last_steps = []
        if nesting.lengths:
            stream = lowering.stream_steps(stream, [Step("map", nesting.flatten)], demand.lane)
            keys = [*self._keys(), *numberings]
            nest = functools.partial(nesting.nest, keys if is_ordered else sorted(keys))
            last_steps.append(Step("map", nest))
        if is_ordered:
            last_steps.append(Step("map", collections.OrderedDict))
        stream = _native.pack_bins(
            *_prepare(lowering, stream, features, outputs, takes_containers=False),
            self._bins,
            self._is_best_fit,
            self._most_segments,
            self._seed_words,
            None if self._group_by is None else list(outputs).index(self._group_by),
            lowering.resources,
        )
        return lowering.stream_steps(stream, last_steps, demand.lane)


class FirstFitPackIterDataset(_BinPackIterDataset):
    """Puts each example in the first open row that has room for it."""

    _is_best_fit = False


class BestFitPackIterDataset(_BinPackIterDataset):
    """Puts each example in the fullest open row that has room for it."""

    _is_best_fit = True


class BOSHandling(enum.Enum):
    """What concat-then-split does to the first token of each segment."""

    DO_NOTHING = enum.auto()
    REPLACE_FIRST_TOKEN_WITH_BOS = enum.auto()


class ConcatThenSplitIterDataset(BuiltInIterDataset[Any]):
    """Concatenates the examples, and cuts them wherever a row is full.

    Args:
        parent: Gives dicts with just the keys of `length_struct`.
        length_struct: The length of a row, for each feature.
        meta_features: These are never cut, and get no segment ids or positions.
        split_full_length_features: If false, an example that just fills a row gets its own.
        bos_handling: Whether the first token of each segment is replaced.
        bos_features: The features in which it is.
        bos_token_id: What replaces it.
    """

    def __init__(
        self,
        parent: IterDataset[Any],
        *,
        length_struct: Mapping[str, int],
        meta_features: Collection[str] = (),
        split_full_length_features: bool = True,
        bos_handling: BOSHandling = BOSHandling.DO_NOTHING,
        bos_features: Collection[str] = (),
        bos_token_id: int | None = None,
    ) -> None:
        super().__init__(parent)
        if not isinstance(bos_handling, BOSHandling):
            raise ValueError(f"bos_handling must be a BOSHandling, got {bos_handling!r}.")
        if bos_handling is BOSHandling.DO_NOTHING:
            if bos_token_id is not None or bos_features:
                raise ValueError(
                    f"With {bos_handling}, bos_token_id and bos_features should not be set."
                )
        elif bos_token_id is None:
            raise ValueError(f"With {bos_handling}, bos_token_id must be set.")
        if both := set(meta_features) & set(bos_features):
            raise ValueError(f"bos_features and meta_features should not overlap: {sorted(both)}.")
        _check_length_struct(length_struct)
        self._features = [
            Feature(
                key,
                _length(key, positive(f"The length of {key!r}", length)),
                is_meta=key in meta_features,
                first_token=bos_token_id if key in bos_features else None,
            )
            for key, length in length_struct.items()
        ]
        self._splits_full_rows = bool(split_full_length_features)

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        outputs: Outputs = {}
        for feature in self._features:
            outputs[feature.key] = (feature.key, 0)
            outputs |= {} if feature.is_meta else _numberings(feature.key)
        stream = lowering.stream(self._parent, demand.but(history=True, unit=1))
        return _native.concat_then_split(
            *_prepare(lowering, stream, self._features, outputs, takes_containers=True),
            self._splits_full_rows,
            demand.unit,
            any(isinstance(node, MixedIterDataset) for node in ancestry(self)),
            lowering.resources,
        )


def batch_and_pad(values: Sequence[T], *, batch_size: int, pad_value: Any = 0) -> T:
    """The default batching, with a short batch filled up with `pad_value` in every leaf."""
    if len(values) == 0:
        raise ValueError("Cannot batch 0 values.")
    if len(values) > batch_size:
        raise ValueError(f"Cannot batch {len(values)} values to {batch_size}.")

    def padding_like(leaf: Any) -> Any:
        return np.full_like(np.asarray(leaf), pad_value, order="C")[()]

    missing = batch_size - len(values)
    padding = [_tree.map_leaves(padding_like, values[0])] * missing if missing else []
    return _native.stack((*values, *padding))
