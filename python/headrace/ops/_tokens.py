"""Operators that make and shape sequences of tokens."""

import dataclasses
import numbers
import operator
import os
import sys
from collections.abc import Sequence
from typing import Any, ClassVar, TypeGuard

from headrace import _native, transforms
from headrace.ops import _tokenizers
from headrace.ops._operator import FieldOperator, Keys, freeze, key_list, normal_keys


def _count(name: str, value: int) -> int:
    if operator.index(value) <= 0:
        raise ValueError(f"{name} must be positive, not {value}")
    return min(operator.index(value), sys.maxsize)


@dataclasses.dataclass(frozen=True)
class Tokenize(FieldOperator):
    """Turns a text, as `str` or UTF-8, into the int32 ids that the tokenizer's own package gives.

    Attributes:
        tokenizer: The path of a SentencePiece model or a tokenizer.json, `"hf:NAME[@REVISION]"`
            or `"tiktoken:NAME"`.
        add_bos: Whether the id that begins a text comes first. No other special token is added.
        add_eos: Whether the id that ends a text comes last.
        max_length: Cuts the result, so a text that is too long loses its EOS too.
        bos_id: In place of the tokenizer's own.
        eos_id: In place of the tokenizer's own.
        parse_special_tokens: Whether a special token that a text spells out, such as `</s>`, gives
            that token's id. By default, as in the library: only with a tokenizer.json.
        library: `"gigatoken"` has that package run a BPE tokenizer.json.
    """

    tokenizer: str | os.PathLike[str]
    _: dataclasses.KW_ONLY
    add_bos: bool = False
    add_eos: bool = False
    max_length: int | None = None
    bos_id: int | None = None
    eos_id: int | None = None
    parse_special_tokens: bool | None = None
    library: str | None = None
    _model: ClassVar[_tokenizers.Model]
    _marks: ClassVar[dict[str, int | None]]

    def _normalize(self) -> None:
        super()._normalize()
        if "_model" in vars(self):  # It was pickled, and must not read the file again.
            return
        name = os.fsdecode(self.tokenizer)
        max_length = None if self.max_length is None else _count("max_length", self.max_length)
        model = _tokenizers.read_model(name, self.library, self.parse_special_tokens)
        freeze(self, tokenizer=name, max_length=max_length, _model=model)
        try:
            _tokenizers.load(model)
        except (ImportError, MemoryError, OSError):
            raise
        except Exception as error:  # Each package has its own.
            raise ValueError(f"{model.library} cannot load {name}: {error}") from error
        freeze(self, _marks={mark: self._mark(mark) for mark in ("bos", "eos")})

    def _mark(self, mark: str) -> int | None:
        given = getattr(self, f"{mark}_id")
        if not getattr(self, f"add_{mark}"):
            return None
        if given is None:
            return _tokenizers.mark_id(mark, os.fspath(self.tokenizer), self._model)
        if not 0 <= operator.index(given) < 2**31:
            raise ValueError(f"{mark}_id must lie in [0, 2**31), not {given}")
        return operator.index(given)

    def _arguments(self) -> dict[str, Any]:
        return {"max_length": self.max_length, "detail": self._model.summary, **self._marks}

    def _stage(self, seed: int | None = None) -> _native.Stage:
        encoder = _tokenizers.load(self._model)
        arguments = self._common_arguments() | self._arguments()
        return _native.tokenize(arguments | {"takes_bytes": encoder.takes_bytes}, encoder.encode)


@dataclasses.dataclass(frozen=True)
class Chunk(transforms.FlatMap):
    """For `flat_map`: cuts the first axis into elements of `length`; the last may be shorter.

    Several fields are cut alike, and each chunk has all the other fields. An empty array gives no
    element.

    Attributes:
        max_fan_out: On a `MapDataset`, the indices that each element gets, and so its most chunks.
    """

    field: Keys
    length: int
    _: dataclasses.KW_ONLY
    to: Keys = None
    max_fan_out: int = 1024

    def __post_init__(self) -> None:
        freeze(self, field=normal_keys(self.field), to=normal_keys(self.to))
        freeze(
            self, **{name: _count(name, getattr(self, name)) for name in ("length", "max_fan_out")}
        )
        _native.check_chunking(self._arguments())

    def flat_map(self, element: Any) -> Sequence[Any]:
        return _native.chunks_of(self._arguments(), element)

    def __call__(self, element: Any) -> Sequence[Any]:
        return self.flat_map(element)

    def _arguments(self) -> dict[str, Any]:
        return {"field": key_list(self.field), "to": key_list(self.to), "length": self.length}


def is_native_chunk(transform: Any) -> TypeGuard[Chunk]:
    return isinstance(transform, Chunk) and type(transform).flat_map is Chunk.flat_map


@dataclasses.dataclass(frozen=True)
class ShiftLeft(FieldOperator):
    """Moves the last axis one place towards its start, so each place has the next one's value.

    Attributes:
        fill: What the last place gets.
        segment_ids: The key of a packer's segment ids. The last place of each segment then gets
            `fill` too, as does the padding.
    """

    _: dataclasses.KW_ONLY
    fill: float = 0
    segment_ids: str | None = None

    def _normalize(self) -> None:
        super()._normalize()
        if not isinstance(self.fill, numbers.Real):
            raise TypeError(f"fill must be a number, not {self.fill!r}")
        if not isinstance(self.segment_ids, str | None):
            raise TypeError(f"segment_ids must be a key, not {self.segment_ids!r}")
        freeze(self, fill=(int if isinstance(self.fill, numbers.Integral) else float)(self.fill))

    def _keys_read(self) -> Sequence[str]:
        return [*super()._keys_read(), *(key_list(self.segment_ids) or ())]

    def _arguments(self) -> dict[str, Any]:
        return {"fill": self.fill, "segment_ids": key_list(self.segment_ids)}
