"""Lists and decodes row groups, with pyarrow."""

import concurrent.futures
import contextlib
import errno
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from headrace import _native, _storage
from headrace._errors import DataError, file_error
from headrace.sources._paths import Shard

try:
    import pyarrow as pa
    from pyarrow import parquet
except ImportError as error:
    raise ImportError("Reading Parquet needs `pip install pyarrow`.") from error

_REMOTE_OPENERS = 64


class Group(NamedTuple):
    """The part of a row group that a source has."""

    file: int
    number: int
    first: int  # Within the file.
    rows: int
    stated_bytes: int


class _Cursor(_storage.StoredFile):
    """A place of its own in a file that threads share. It remembers a failure of storage."""

    failure: OSError | None = None

    def __init__(self, file: Any) -> None:
        self._file, self._offset = file, 0

    def read_at(self, offset: int, size: int) -> bytes:
        try:
            return super().read_at(offset, size)
        except OSError as error:
            self.failure = error
            raise


@contextlib.contextmanager
def _reader(file: Any, path: str, metadata: Any = None) -> Iterator[Any]:
    """pyarrow reports damage as many types, OSError among them; here it is a DataError."""
    cursor = _Cursor(file)
    try:
        yield parquet.ParquetFile(
            cursor,
            metadata=metadata,
            pre_buffer=_storage.is_url(path),
            page_checksum_verification=True,
        )
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if cursor.failure is not None:
            raise cursor.failure from None
        if isinstance(error, MemoryError):
            raise
        raise DataError(f"{path}: {error}", path) from error


class OpenedFile:
    """A file as it was when it was opened."""

    def __init__(self, path: str, location: tuple[bytes, bytes]) -> None:
        self.stored = _native.open_stored_file(*location, False)
        with _reader(self.stored, path) as reader:
            self.metadata = reader.metadata
            self.schema = reader.schema_arrow
            self.columns = self.schema.names
            self.leaves = [tuple(parts) for parts in reader.reader.column_paths]
            # A column's own name goes before a field's that is spelled alike.
            fields = sorted(_routes(self.schema), key=lambda field: -len(field[0]))
            self.routes = {".".join(route): route for route, _ in fields}
            self.time_units = {".".join(route): _time_units(kind) for route, kind in fields}
            groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
            self.sizes = [group.num_rows for group in groups]
        if min(self.sizes, default=0) < 0 or sum(self.sizes) != self.metadata.num_rows:
            raise DataError(f"{path}: the footer's counts of rows do not add up", path)

    def leaves_of(self, columns: Sequence[str]) -> list[int]:
        """By number, since pyarrow takes a dot in a name for a path."""
        wanted = {self.routes[name] for name in columns if name in self.routes}
        depths = set(map(len, wanted))
        return [i for i, leaf in enumerate(self.leaves) if any(leaf[:n] in wanted for n in depths)]

    def stated_bytes(self, number: int, leaves: list[int]) -> int:
        group = self.metadata.row_group(number)
        whole = max(0, int(group.total_byte_size))
        if len(leaves) == len(self.leaves) or group.num_columns != len(self.leaves):
            return whole
        sizes = (max(0, group.column(leaf).total_uncompressed_size) for leaf in leaves)
        return min(whole, sum(sizes))


class ParquetFiles:
    """A pickle keeps the list of groups, and opens each file when it is first read."""

    def __init__(self, shards: Sequence[Shard], columns: list[str] | None) -> None:
        self._paths = [shard.name for shard in shards]
        self._locations = [_storage.name_and_location(path) for path in self._paths]
        files = self._open_all()
        self._open = dict(enumerate(files))
        self._sizes = [file.sizes for file in files]
        self._stamps = [file.stored.stamp() for file in files]
        # Writers leave empty shards with a schema of any kind.
        filled = [index for index, sizes in enumerate(self._sizes) if any(sizes)]
        self._takes_all = columns is None
        self._columns = columns or files[filled[0] if filled else 0].columns
        for index in filled:
            self._check_columns(index, files[index])
        self._check_time_units(filled)
        self.groups = [
            group for index, shard in enumerate(shards) for group in self._groups_of(index, shard)
        ]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_open": {}}

    def close(self) -> None:
        self._open = {}

    @property
    def columns(self) -> list[str]:
        return self._columns

    def decode(self, index: int, columns: list[str]) -> str | list[Any]:
        """The cause of any damage; or else the size, then the batches as Arrow's capsules."""
        group = self.groups[index]
        path = self._paths[group.file]
        try:
            table = self._read(group, columns)
        except DataError as error:
            cause = str(error).removeprefix(f"{path}: ").encode(errors="replace").decode()
            return f"row group {group.number}: {cause}"
        batches = (batch.__arrow_c_array__() for batch in table.to_batches())
        return [table.get_total_buffer_size(), *batches]

    def _read(self, group: Group, names: list[str]) -> Any:
        path, file = self._paths[group.file], self._file(group.file)
        with _reader(file.stored, path, file.metadata) as reader:
            leaves = file.leaves_of(names)
            table = reader.reader.read_row_group(group.number, leaves, use_threads=False)
            # The engine trusts the offsets, and that text is UTF-8.
            table.validate(full=True)
            columns = [_follow(table, file.routes[name]) for name in names]
            table = pa.Table.from_arrays(columns, names)
            plain = pa.schema([_plain_field(field) for field in table.schema])
            table = table if plain.equals(table.schema) else table.cast(plain)
        if len(table) != file.sizes[group.number]:
            raise DataError(f"it holds {len(table)} rows rather than {file.sizes[group.number]}")
        return table.slice(group.first - sum(file.sizes[: group.number]), group.rows)

    def _file(self, index: int) -> OpenedFile:
        if (file := self._open.get(index)) is None:
            file = OpenedFile(self._paths[index], self._locations[index])
            if _storage.is_url(self._paths[index]) and file.stored.stamp() != self._stamps[index]:
                raise file_error(errno.ESTALE, os.fsdecode(self._locations[index][0]))
            if file.sizes != self._sizes[index]:
                raise DataError("the file has other row groups than when the source was made")
            self._check_columns(index, file)
            file = self._open.setdefault(index, file)
        return file

    def _open_all(self) -> list[OpenedFile]:
        if len(self._paths) == 1 or not any(map(_storage.is_url, self._paths)):
            return list(map(OpenedFile, self._paths, self._locations))
        pool = concurrent.futures.ThreadPoolExecutor(_REMOTE_OPENERS)
        try:
            return list(pool.map(OpenedFile, self._paths, self._locations))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _check_columns(self, index: int, file: OpenedFile) -> None:
        path, present, wanted = self._paths[index], set(file.columns), set(self._columns)
        if missing := [name for name in self._columns if name not in file.routes]:
            cause = f"it has no column {missing[0]!r}, only {file.columns}"
        elif self._takes_all and present != wanted:
            cause = f"the first file lacks its columns {sorted(present - wanted)}; pass `columns`"
        elif sum(name in wanted for name in file.columns) != len(wanted & present):
            cause = f"two of its columns have the same name: {file.columns}"
        else:
            return
        raise DataError(f"{path}: {cause}", path)

    def _check_time_units(self, indices: list[int]) -> None:
        """A time becomes a bare integer, so nothing would tell a row's unit."""
        for name in self._columns:
            first: dict[frozenset[str], str] = {}
            for index in indices:
                if units := self._open[index].time_units[name]:
                    first.setdefault(units, self._paths[index])
            if len(first) > 1:
                (units, path), (other_units, other), *_ = first.items()
                raise DataError(
                    f"{other}: its column {name!r} counts time in {sorted(other_units)}, and that "
                    f"of {path} in {sorted(units)}; leave it out of `columns`, or make two sources",
                    other,
                )

    def _groups_of(self, index: int, shard: Shard) -> Iterator[Group]:
        file = self._open[index]
        total = sum(file.sizes)
        stop = max(total, shard.skip) if shard.take is None else shard.skip + shard.take
        if not 0 <= shard.skip <= stop or (shard.take and stop > total):
            raise ValueError(f"{shard.name}: it has {total} rows, not rows {shard.skip} to {stop}")
        leaves, start = file.leaves_of(self._columns), 0
        for number, size in enumerate(file.sizes):
            first, end = max(start, shard.skip), min(start + size, stop)
            if first < end:
                yield Group(index, number, first, end - first, file.stated_bytes(number, leaves))
            start += size


def _routes(fields: Any, *above: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The names that lead to each column, and to each field of its structs; with its type."""
    for field in fields:
        yield (*above, field.name), field.type
        if pa.types.is_struct(field.type):
            yield from _routes(field.type, *above, field.name)


def _time_units(kind: Any) -> frozenset[str]:
    if pa.types.is_temporal(kind):
        return frozenset([getattr(kind, "unit", "days" if kind == pa.date32() else "ms")])
    return frozenset().union(*(_time_units(kind.field(i).type) for i in range(kind.num_fields)))


def _follow(table: Any, route: tuple[str, ...]) -> Any:
    column = table.column(route[0])
    for name in route[1:]:
        column = column.flatten()[column.type.get_field_index(name)]
    return column


def _plain_field(field: Any) -> Any:
    return field.with_type(_plain(field.type))


def _plain(kind: Any) -> Any:
    """The type that the engine takes in its place."""
    types = pa.types
    if isinstance(kind, pa.BaseExtensionType):
        storage = _plain(kind.storage_type)
        return kind if storage == kind.storage_type else storage
    if types.is_dictionary(kind):
        return _plain(kind.value_type)
    if types.is_decimal(kind) or types.is_string_view(kind):
        return pa.large_string()
    if types.is_binary_view(kind):
        return pa.large_binary()
    if types.is_struct(kind):
        return pa.struct([_plain_field(field) for field in kind])
    if types.is_map(kind):
        return pa.map_(_plain_field(kind.key_field), _plain_field(kind.item_field))
    if types.is_list_view(kind) or types.is_large_list_view(kind):
        return pa.large_list(_plain_field(kind.value_field))
    if types.is_nested(kind) and (item := _plain_field(kind.value_field)) != kind.value_field:
        return pa.large_list(item)
    return kind
