"""Categories as the rows of an embedding table."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from headrace import _native
from headrace.ops._fitted import Arrays, FittedOperator, expect
from headrace.ops._operator import freeze


def _entries(arrays: Arrays) -> np.ndarray:
    if "integers" in arrays:
        return arrays["integers"]
    is_text = "text" in arrays
    joined, ends = arrays["text" if is_text else "bytes"].tobytes(), arrays["ends"].tolist()
    strings = (joined[start:end] for start, end in itertools.pairwise([0, *ends]))
    return np.fromiter(map(bytes.decode, strings) if is_text else strings, object, len(ends))


def _size(arrays: Arrays) -> int:
    return 1 + len(arrays["integers" if "integers" in arrays else "ends"])


@dataclasses.dataclass(frozen=True)
class Vocabulary(FittedOperator):
    """Gives integers, bytes or str int32 ids, from 1 in the order in which `fit` first saw them.

    Any other value gets 0, and a missing one stays missing. Each field has a vocabulary of its own.

    Attributes:
        min_count: Values seen fewer times are left out.
        max_size: The most entries to keep: the most frequent, and of equals the first seen.
    """

    min_count: int = dataclasses.field(default=1, kw_only=True)
    max_size: int | None = dataclasses.field(default=None, kw_only=True)

    @property
    def size(self) -> Any:
        """The rows that an embedding table needs, with one for id 0. For a list, a dict by key."""
        return self._for_each_field(_size)

    @property
    def entries(self) -> Any:
        """An array with the value of id n at n - 1. For a list of fields, a dict by key."""
        return self._for_each_field(_entries)

    def _normalize(self) -> None:
        from headrace._built_in import positive

        super()._normalize()
        freeze(self, min_count=positive("min_count", self.min_count))
        if self.max_size is not None:
            freeze(self, max_size=positive("max_size", self.max_size))

    def _fit_arguments(self) -> dict[str, Any]:
        return {"min_count": self.min_count, "max_size": self.max_size}

    def _check(self, arrays: Arrays) -> None:
        if "integers" in arrays:
            is_unsigned = arrays["integers"].dtype == np.uint64
            expect(arrays, integers=("uint64" if is_unsigned else "int64", 1))
        else:
            strings = {"text" if "text" in arrays else "bytes": ("uint8", 1)}
            expect(arrays, ends=("int64", 1), **strings)

    def _arguments(self) -> dict[str, Any]:
        return {}

    def _stage(self, seed: int | None = None) -> _native.Stage:
        fitted = self._fitted or self._refuse_unfitted()
        if "tables" not in fitted.cache:
            fitted.cache["tables"] = _native.VocabularyTables(list(fitted.fields))
        return fitted.cache["tables"].stage(self._common_arguments())
