"""Which elements go to which part of a split. Integers alone decide, so every machine agrees."""

import array
import collections
import fractions
import itertools
import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from headrace import _native


def weights_of(shares: Sequence[float]) -> list[int]:
    """Integers in the proportions of the fractions."""
    floats = [float(share) for share in shares]
    if not all(0 <= share <= 1 for share in floats) or abs(math.fsum(floats) - 1) > 1e-6:
        raise ValueError(f"The fractions must lie between 0 and 1 and add up to 1, got {shares}.")
    exact = [fractions.Fraction(share).limit_denominator(10**15) for share in floats]
    scale = math.lcm(*(share.denominator for share in exact))
    return [int(share * scale) for share in exact]


def hashable(label: Any) -> Hashable:
    """Arrays and lists become tuples. NaN, NaT, pandas' NA and what is masked become None."""
    if hasattr(label, "tolist"):
        label = label.tolist()
    if isinstance(label, list | tuple):
        return tuple(map(hashable, label))
    is_equal = label == label  # NA gives itself, which is neither true nor false.
    is_missing = is_equal is False or (is_equal is label and label is not True)
    return None if is_missing else label


class Labels:
    """Numbers labels in the order of their first appearance."""

    def __init__(self, labels: Iterable[Any] = ()) -> None:
        self._known: dict[Hashable, int] = {}
        self._numbers = array.array("q")
        if type(labels) is np.ndarray and labels.ndim == 1 and labels.dtype.kind in "biu":
            distinct, firsts, places = np.unique(labels, return_index=True, return_inverse=True)
            order = np.argsort(firsts)
            self._known = dict(zip(distinct[order].tolist(), itertools.count(), strict=False))
            self._numbers.frombytes(np.argsort(order)[places].tobytes())
            return
        for label in labels.tolist() if hasattr(labels, "tolist") else labels:
            self.append(label)

    def __len__(self) -> int:
        return len(self._numbers)

    def append(self, label: Any) -> None:
        key = label if type(label) in (int, str, bytes) else hashable(label)
        self._numbers.append(self._known.setdefault(key, len(self._known)))

    def numbers(self) -> np.ndarray:
        return np.array(self._numbers, np.int64)


def split_order(length: int, seed: int) -> np.ndarray:
    indices = np.arange(length, dtype=np.int64)
    _native.apply_split_order(length, seed, indices)
    return indices


def ranges(length: int, weights: Sequence[int]) -> list[range]:
    total = sum(weights)
    ends = [(2 * length * upto + total) // (2 * total) for upto in itertools.accumulate(weights)]
    return list(itertools.starmap(range, itertools.pairwise([0, *ends])))


def by_strata(strata: np.ndarray, weights: Sequence[int], seed: int) -> list[np.ndarray]:
    """Each part gets its share of each stratum, rounded up where the part lags behind most."""
    total, parts = sum(weights), range(len(weights))
    sizes = np.bincount(strata)
    visits = split_order(len(sizes), seed)
    quotas = np.zeros((len(sizes), len(weights)), np.int64)
    lags = [0] * len(weights)
    for stratum, size in zip(visits.tolist(), sizes[visits].tolist(), strict=True):
        quota = [size * weight // total for weight in weights]
        rests = [size * weight % total for weight in weights]
        lags = [lag + rest for lag, rest in zip(lags, rests, strict=True)]
        needy = sorted((part for part in parts if rests[part]), key=lags.__getitem__, reverse=True)
        for part in needy[: size - sum(quota)]:
            quota[part] += 1
            lags[part] -= total
        quotas[stratum] = quota
    order = split_order(len(strata), seed)
    chosen = np.empty(len(strata), np.int64)
    dealt = np.repeat(np.tile(np.arange(len(weights)), len(sizes)), quotas.ravel())
    chosen[np.argsort(strata[order], kind="stable")] = dealt
    return [order[chosen == part] for part in parts]


def by_groups(
    groups: np.ndarray, strata: np.ndarray | None, weights: Sequence[int], seed: int
) -> list[np.ndarray]:
    """Each group goes to the part that lags behind most, in all and in the group's strata."""
    total, parts = sum(weights), [part for part, weight in enumerate(weights) if weight]
    # What each group adds to each tally. That of all elements is numbered -1.
    amounts = [[(-1, size)] for size in np.bincount(groups).tolist()]
    if strata is not None:
        pairs = zip(groups.tolist(), strata.tolist(), strict=True)
        for (group, stratum), count in collections.Counter(pairs).items():
            amounts[group].append((stratum, count))
    lags: dict[int, list[int]] = collections.defaultdict(lambda: [0] * len(weights))
    chosen = np.empty(len(amounts), np.int64)
    for group in split_order(len(amounts), seed).tolist():
        needs = [0] * len(weights)
        for tally, count in amounts[group]:
            for part in parts:
                lags[tally][part] += count * weights[part]
                needs[part] += count * lags[tally][part]
        chosen[group] = neediest = max(parts, key=needs.__getitem__)
        for tally, count in amounts[group]:
            lags[tally][neediest] -= count * total
    order = split_order(len(groups), seed)
    chosen = chosen[groups[order]]
    return [order[chosen == part] for part in range(len(weights))]
