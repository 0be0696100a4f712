"""A snapshot's folder. Only files with Headrace's own names are ever changed in it."""

import contextlib
import errno
import os
import re
import secrets

from headrace import _native, _storage
from headrace._errors import DataError, file_error
from headrace._snapshot import manifest, turns
from headrace._snapshot.manifest import Manifest, Shard

# What a killed writer leaves where files cannot be made without a name.
_PARTIAL = re.compile(r"\.headrace-[0-9]+-[0-9]+\.partial")
_LARGEST_LEASE = 4096


class Folder:
    def __init__(self, path: str) -> None:
        if not path:
            raise ValueError("The path of a snapshot is empty.")
        self.path = path if _storage.is_url(path) else os.path.join(os.getcwd(), path)
        self.name = _storage.urls.without_secrets(path)

    def file(self, name: str) -> str:
        return _storage.join(self.path, name)

    def manifest(self) -> Manifest | None:
        """None if it is missing or damaged."""
        try:
            return manifest.read(self.path)
        except (DataError, FileNotFoundError):
            return None

    def claim(self) -> None:
        """Shards among other files could be taken for them, by a source's pattern."""
        _storage.make_folders(self.path)
        names = turns.names_in(self.path)
        others = [name for name in names if not name.startswith(".") and name != "lost+found"]
        is_ours = any(manifest.SHARD_NAME.fullmatch(n) or turns.is_mark(n) for n in names)
        if others and not is_ours and self.manifest() is None:
            cause = f"A snapshot needs a folder of its own, and this one holds {others[0]!r}"
            raise file_error(errno.EEXIST, self.name, cause)

    def new_shard_name(self, index: int) -> str:
        """No two writers choose the same, so none can replace what a manifest lists."""
        return f"snapshot-{index:05d}-{secrets.token_hex(8)}.array_record"

    def size_of(self, name: str) -> int | None:
        try:
            path = self.file(name)
            return _storage.size(path) if _storage.is_url(path) else os.stat(path).st_size
        except FileNotFoundError:
            return None

    def stamp_of(self, name: str) -> str | None:
        """Changes whenever the file is written to, even if its time of change is put back."""
        try:
            if _storage.is_url(self.path):
                return _storage.stamp(self.file(name))
            status = os.stat(self.file(name))
        except FileNotFoundError:
            return None
        return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"

    def shard(self, name: str, filler: _native.ShardFiller, state: str | None) -> Shard:
        """The manifest's entry for the file that `filler` has written."""
        counts = filler.records, filler.holes, filler.has_objects, filler.digest
        return Shard(name, *counts, self.size_of(name) or 0, self.stamp_of(name) or "", state)

    def is_untouched(self, shard: Shard) -> bool:
        return self.stamp_of(shard.name) == shard.stamp

    def for_writing(self, name: str) -> str:
        """The file's path. What a link in its place points to is not ours to replace."""
        if not _storage.is_url(self.path) and os.path.islink(self.file(name)):
            os.remove(self.file(name))
        return self.file(name)

    def publish(self, contents: Manifest) -> None:
        _storage.write_bytes(self.for_writing(manifest.NAME), manifest.to_bytes(contents))

    def sweep(self, contents: Manifest) -> None:
        """Deletes the shards of earlier attempts."""
        listed = {shard.name for shard in contents.all_shards}
        for name in turns.names_in(self.path):
            is_shard = manifest.SHARD_NAME.fullmatch(name) or (
                _PARTIAL.fullmatch(name) and (self.size_of(name) or 0) > _LARGEST_LEASE
            )
            if is_shard and name not in listed:
                self.remove(name)

    def remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            _storage.remove(self.file(name))
