"""What a snapshot says of itself."""

import dataclasses
import errno
import hashlib
import json
import re
import typing
from typing import Any

from headrace import _storage
from headrace._errors import DataError

NAME = "headrace-snapshot.json"
SHARD_NAME = re.compile(r"snapshot-[0-9]{5,}-[0-9a-f]{16}\.array_record")

_FORMAT = "headrace.snapshot"
_VERSION = 1
_MOST_BYTES = 1 << 30
_MOST_RETRIES = 20


@dataclasses.dataclass(frozen=True)
class Shard:
    name: str
    records: int
    holes: int
    has_objects: bool
    digest: int  # The sum of its records' hashes, each seeded by its index in the snapshot.
    size: int
    stamp: str  # The file's, when its content was last known to be right.
    state: str | None  # Of a stream before the first record, as JSON.


@dataclasses.dataclass(frozen=True)
class Part:
    """A worker's shard, while its place in the snapshot is not settled."""

    shard: Shard
    start: int  # The positions that it was made from.
    end: int
    first_index: int  # The one that its digest assumes.
    first: str | None  # A digest of its first element.


@dataclasses.dataclass(frozen=True)
class Sequel:
    """Where an unfinished snapshot goes on."""

    state: str | None
    first: str  # A digest of the element that comes next.
    parts: list[Part] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Manifest:
    stages: list[str]
    is_stream: bool
    seeds: list[tuple[int, int]]
    code_scheme: str
    code: list[tuple[str, str]]
    files: str
    contents: str
    shards: list[Shard]
    sequel: Sequel | None

    @property
    def all_shards(self) -> list[Shard]:
        return self.shards + [part.shard for part in (self.sequel.parts if self.sequel else ())]

    @property
    def records(self) -> int:
        return sum(shard.records for shard in self.shards)

    @property
    def digest(self) -> int:
        """The same wherever the shards were cut."""
        return sum(shard.digest for shard in self.shards) % 2**64

    @property
    def holes(self) -> int:
        return sum(shard.holes for shard in self.shards)


def _checksum(body: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()


def to_bytes(manifest: Manifest) -> bytes:
    body = {"format": _FORMAT, "version": _VERSION, **dataclasses.asdict(manifest)}
    return json.dumps({**body, "checksum": _checksum(body)}, indent=1).encode()


def _typed(kind: Any, value: Any) -> Any:
    """JSON as the type of an annotation above."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if type(None) in arguments:
        return None if value is None else _typed(arguments[0], value)
    if origin is list:
        return [_typed(arguments[0], item) for item in _typed(list, value)]
    if origin is tuple:
        return tuple(_typed(*pair) for pair in zip(arguments, value, strict=True))
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        fields = [field for field in dataclasses.fields(kind) if field.name in value]
        return kind(**{field.name: _typed(field.type, value[field.name]) for field in fields})
    if type(value) is not kind or (kind is int and value < 0):
        raise ValueError(f"{value!r:.50} stands where a {kind.__name__} belongs")
    return value


def _checked(body: dict[str, Any]) -> Manifest:
    if body.pop("checksum") != _checksum(body):
        raise ValueError("its checksum is wrong")
    manifest: Manifest = _typed(Manifest, body)
    if not (manifest.shards or manifest.sequel):
        raise ValueError("it lists no shard")
    for shard in manifest.all_shards:
        if not SHARD_NAME.fullmatch(shard.name) or max(shard.digest, shard.records) >= 2**64:
            raise ValueError(f"{shard.name!r:.80} is no shard")
    return manifest


def _content_of(path: str) -> bytes:
    """A writer may replace the file between its opening and its reading."""
    for _ in range(_MOST_RETRIES):
        try:
            return _storage.open_binary(path).read(_MOST_BYTES)
        except (DataError, OSError) as error:
            if isinstance(error, OSError) and error.errno != errno.ESTALE:
                raise
    return _storage.open_binary(path).read(_MOST_BYTES)


def read(folder: str) -> Manifest:
    """Damage is a DataError, and a later version a plain ValueError."""
    path = _storage.join(folder, NAME)
    content, name = _content_of(path), _storage.urls.without_secrets(path)
    try:
        body = json.loads(content)
        if body["format"] != _FORMAT:
            raise ValueError("it is of another format")
        if not (version := body["version"]) > _VERSION:
            return _checked(body)
    except (LookupError, RecursionError, TypeError, ValueError) as error:
        raise DataError(f"{name} is damaged: {error}", name) from error
    raise ValueError(
        f"{name} is of version {version}, and this release of Headrace reads version {_VERSION}."
    )
