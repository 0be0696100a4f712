"""The makers' tokenizers, each as a function from a list of texts to a list of arrays."""

import atexit
import dataclasses
import functools
import importlib
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from headrace import _native

Encode = Callable[[list[Any]], list[np.ndarray]]
IdOf = Callable[[str], int | None]

# The usual spellings, for a tokenizer.json that does not say which of its tokens are the marks.
_USUAL_MARKS = {
    "bos": ("<|begin_of_text|>", "<|startoftext|>", "<bos>", "<s>", "[CLS]", "<|endoftext|>"),
    "eos": ("<|end_of_text|>", "<eos>", "</s>", "[SEP]", "<|endoftext|>"),
}
_TIKTOKEN_MARK = "<|endoftext|>"

atexit.register(_native.pause_library_calls, True)
os.register_at_fork(
    before=functools.partial(_native.pause_library_calls, False),
    after_in_parent=_native.resume_library_calls,
)


def _import(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise ImportError(f"This tokenizer needs a package: pip install {package}") from error


def _parse(data: bytes) -> Any:
    import json

    return json.loads(data)


def _version(library: str) -> str:
    from importlib import metadata

    return str(getattr(_import(library), "__version__", None) or metadata.version(library))


@dataclasses.dataclass(frozen=True)
class Model:
    """All that decides the ids. It holds the model's file, so another machine needs no copy.

    Attributes:
        parses_special: Whether a special token's spelling in a text gives that token's id.
        data: The file's content; for tiktoken, the encoding's name.
    """

    library: str
    version: str
    parses_special: bool
    data: bytes = dataclasses.field(repr=False)

    @functools.cached_property
    def summary(self) -> str:
        import hashlib

        is_name = self.library == "tiktoken"
        which = self.data.decode() if is_name else hashlib.sha256(self.data).hexdigest()[:12]
        special = ", parsing special tokens" if self.parses_special else ""
        return f"{self.library} {self.version}, model {which}{special}"


@dataclasses.dataclass(frozen=True)
class Encoder:
    encode: Encode
    takes_bytes: bool
    marks: dict[str, int]  # Whichever of "bos" and "eos" it has.
    id_of: IdOf | None = None  # For a model whose marks may be named beside it.


def _is_json(data: bytes) -> bool:
    return data[:64].removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")


def _find(tokenizer: str, name: str | None = None) -> str:
    """The path of the model or, given a name, of that file beside it."""
    if tokenizer.startswith("hf:"):
        repository, _, revision = tokenizer.removeprefix("hf:").partition("@")
        download = _import("huggingface_hub").hf_hub_download
        return download(repository, name or "tokenizer.json", revision=revision or None)
    if os.path.isdir(tokenizer):
        return os.path.join(tokenizer, name or "tokenizer.json")
    return os.path.join(os.path.dirname(tokenizer), name) if name else tokenizer


def read_model(tokenizer: str, library: str | None, parses_special: bool | None) -> Model:
    if tokenizer.startswith("tiktoken:"):
        data, libraries = tokenizer.removeprefix("tiktoken:").encode(), ["tiktoken"]
    else:
        with open(_find(tokenizer), "rb") as file:
            data = file.read()
        libraries = ["tokenizers", "gigatoken"] if _is_json(data) else ["sentencepiece"]
    library = library or libraries[0]
    if library not in libraries:
        raise ValueError(f"{tokenizer} runs on {' or '.join(libraries)}, not on {library!r}")
    if parses_special and library == "sentencepiece":
        raise ValueError("SentencePiece never finds its special tokens in a text")
    if parses_special is None:
        parses_special = library in ("tokenizers", "gigatoken")
    return Model(library, _version(library), bool(parses_special), data)


def mark_id(mark: str, tokenizer: str, model: Model) -> int:
    """The id of "bos" or "eos"."""
    encoder, found = load(model), None
    if encoder.id_of is not None and (token := _settings(tokenizer).get(f"{mark}_token")):
        found = encoder.id_of(token["content"] if isinstance(token, dict) else token)
    found = encoder.marks.get(mark) if found is None else found
    if found is None:
        raise ValueError(f"{tokenizer} names no {mark.upper()} token; give one as {mark}_id")
    return found


def _settings(tokenizer: str) -> dict[str, Any]:
    # A hub that is out of reach must not pass for one that lacks the file.
    missing: Any = FileNotFoundError
    unreachable: Any = ()
    if tokenizer.startswith("hf:"):
        errors = _import("huggingface_hub.errors")
        missing, unreachable = errors.EntryNotFoundError, errors.LocalEntryNotFoundError
    try:
        with open(_find(tokenizer, "tokenizer_config.json"), "rb") as file:
            return _parse(file.read())
    except unreachable:
        raise
    except missing:
        return {}


def _template_marks(processor: Any) -> Iterator[tuple[str, int]]:
    """The ids that a post-processor puts first and last."""
    for inner in processor.get("processors", ()):
        yield from _template_marks(inner)
    if "cls" in processor:
        yield from (("bos", processor["cls"][1]), ("eos", processor["sep"][1]))
    if pieces := processor.get("single"):
        for mark, piece in (("bos", pieces[0]), ("eos", pieces[-1])):
            if "SpecialToken" in piece:
                piece = processor["special_tokens"][piece["SpecialToken"]["id"]]
            if "ids" in piece:
                yield mark, piece["ids"][0]


def _json_marks(description: Any, id_of: IdOf) -> dict[str, int]:
    added = {token["content"] for token in description["added_tokens"]}
    roles = description.get("role_to_token") or {}
    marks = {}
    for mark, usual in _USUAL_MARKS.items():
        named = [roles[f"{mark}_token"]] if f"{mark}_token" in roles else []
        placed = dict(_template_marks(description.get("post_processor") or {})).get(mark)
        ids = [*map(id_of, named), placed, *(id_of(token) for token in usual if token in added)]
        if found := [each for each in ids if each is not None]:
            marks[mark] = found[0]
    return marks


def _plain_json(data: bytes) -> Any:
    """The description, without what would cut, pad or randomise a text."""
    description = _parse(data) | {"truncation": None, "padding": None}
    if description["model"].get("dropout"):
        description["model"]["dropout"] = None
    description["added_tokens"] = description.get("added_tokens") or []
    return description


def _special_ids(description: Any) -> dict[str, int]:
    return {each["content"]: each["id"] for each in description["added_tokens"] if each["special"]}


def _without_special_pieces(description: Any) -> Any:
    """A unigram model would find them in a text by itself, so they get names that no text has."""
    pieces = description["model"].get("vocab")
    if not isinstance(pieces, list):
        return description
    names = {token: f"<{os.urandom(12).hex()}>" for token in _special_ids(description)}
    pieces = [[names.get(piece, piece), score] for piece, score in pieces]
    added = [
        token | {"content": names.get(token["content"], token["content"])}
        for token in description["added_tokens"]
    ]
    model = description["model"] | {"vocab": pieces}
    return description | {"model": model, "added_tokens": added, "post_processor": None}


def _tokenizers(library: Any, model: Model) -> Encoder:
    import json

    description = _plain_json(model.data)
    loaded = description if model.parses_special else _without_special_pieces(description)
    tokenizer = library.Tokenizer.from_str(json.dumps(loaded))
    if hasattr(tokenizer, "compile"):  # From version 1 on.
        tokenizer = tokenizer.compile()
        encode_batch = functools.partial(
            tokenizer.encode_batch, encode_special_tokens=not model.parses_special
        )

        def ids_of(encoding: Any) -> np.ndarray:
            return np.from_dlpack(encoding.ids_dlpack)
    else:
        tokenizer.encode_special_tokens = not model.parses_special
        encode_batch = tokenizer.encode_batch_fast

        def ids_of(encoding: Any) -> np.ndarray:
            return np.array(encoding.ids, np.int32)

    def encode(texts: list[str]) -> list[np.ndarray]:
        return list(map(ids_of, encode_batch(texts, add_special_tokens=False)))

    special = _special_ids(description)

    def id_of(token: str) -> int | None:
        found = tokenizer.token_to_id(token)
        return special.get(token) if found is None else found

    return Encoder(encode, False, _json_marks(description, id_of), id_of)


def _gigatoken(library: Any, model: Model) -> Encoder:
    import json

    description = _plain_json(model.data)
    added = [t for t in description["added_tokens"] if model.parses_special or not t["special"]]
    tokenizer = library.Tokenizer.from_json(json.dumps(description | {"added_tokens": added}))

    def encode(texts: list[bytes]) -> list[np.ndarray]:
        rows = tokenizer.encode_batch(texts, parallel=False).layout
        ids, offsets = rows.content.data, rows.offsets.data.tolist()
        return list(map(ids.__getitem__, map(slice, offsets, offsets[1:])))

    special = _special_ids(description)

    def id_of(token: str) -> int | None:
        ids = tokenizer.encode(token)
        return special.get(token, int(ids[0]) if len(ids) == 1 else None)

    return Encoder(encode, True, _json_marks(description, id_of), id_of)


def _sentencepiece(library: Any, model: Model) -> Encoder:
    if not model.data:
        raise ValueError("the file is empty")
    processor = library.SentencePieceProcessor(model_proto=model.data)
    run = processor.encode
    if hasattr(processor, "EncodeAsNumpy"):
        run = processor.EncodeAsNumpy

    def encode(texts: list[bytes]) -> list[np.ndarray]:
        # Each call on a list starts a thread.
        rows = [run(texts[0])] if len(texts) == 1 else run(texts, num_threads=1)
        return [np.asarray(row, np.int32) for row in rows]

    marks = {"bos": processor.bos_id(), "eos": processor.eos_id()}
    return Encoder(encode, True, {mark: id_ for mark, id_ in marks.items() if id_ >= 0})


def _tiktoken(library: Any, model: Model) -> Encoder:
    encoding = library.get_encoding(model.data.decode())
    allowed = encoding.special_tokens_set if model.parses_special else set()
    run = functools.partial(
        encoding.encode_to_numpy, allowed_special=allowed, disallowed_special=()
    )
    mark = encoding.eot_token if _TIKTOKEN_MARK in encoding.special_tokens_set else None

    def encode(texts: list[str]) -> list[np.ndarray]:
        # tiktoken has no call for a list, but encodes what lies between special tokens apart.
        if mark is not None and len(texts) > 1:
            ids = run(_TIKTOKEN_MARK.join(texts), allowed_special=allowed | {_TIKTOKEN_MARK})
            ends = np.flatnonzero(ids == mark).tolist()
            if len(ends) == len(texts) - 1:  # Otherwise some text spells out the mark.
                bounds = zip([-1, *ends], [*ends, len(ids)], strict=True)
                return [ids[before + 1 : end] for before, end in bounds]
        return list(map(run, texts))

    return Encoder(encode, False, {} if mark is None else {"bos": mark, "eos": mark})


_LOADERS = {
    "tokenizers": _tokenizers,
    "gigatoken": _gigatoken,
    "sentencepiece": _sentencepiece,
    "tiktoken": _tiktoken,
}


@functools.lru_cache(maxsize=8)
def _loaded(model: Model) -> Encoder:
    return _LOADERS[model.library](_import(model.library), model)


def load(model: Model) -> Encoder:
    if (version := _version(model.library)) != model.version:
        raise ValueError(
            f"This Tokenize was made with {model.library} {model.version}, but {version} is "
            "installed here, which may give other ids. Install one version everywhere."
        )
    return _loaded(model)
