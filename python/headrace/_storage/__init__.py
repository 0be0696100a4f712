"""Files and folders, at a path or at a URL."""

import io
import os
from typing import Any

from headrace import _native
from headrace._storage.urls import Path, as_path, is_url, join, like, name_and_location, parent

__all__ = [
    "Path",
    "as_path",
    "exists",
    "is_folder",
    "is_url",
    "join",
    "like",
    "list_folder",
    "make_folders",
    "name_and_location",
    "open_binary",
    "parent",
    "read_bytes",
    "remove",
    "size",
    "stamp",
    "write_bytes",
]


class StoredFile(io.RawIOBase):
    """The content that a file had when it was opened."""

    def __init__(self, path: str, in_order: bool) -> None:
        self.name = path
        self._file = _native.open_stored_file(*name_and_location(path), in_order)
        self._offset = 0

    def size(self) -> int:
        return int(self._file.size())

    def read_at(self, offset: int, size: int) -> bytes:
        """Safe for any number of threads."""
        content: bytes = self._file.read_at(offset, size)
        return content

    def read(self, size: int | None = -1, /) -> bytes:
        content = self.read_at(self._offset, self.size() if size is None or size < 0 else size)
        self._offset += len(content)
        return content

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any, /) -> int:
        target = memoryview(buffer).cast("B")
        content = self.read(len(target))
        target[: len(content)] = content
        return len(content)

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        offset += (0, self._offset, self.size())[whence]
        if offset < 0:
            raise ValueError(f"Cannot seek to byte {offset} of {self.name}")
        self._offset = offset
        return offset

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


def open_binary(path: str, *, in_order: bool = False) -> StoredFile:
    """With `in_order`, a remote file is fetched ahead of the reads."""
    return StoredFile(path, in_order)


def read_bytes(path: str) -> bytes:
    return open_binary(path).read()


def write_bytes(path: str, content: bytes) -> None:
    """The file appears whole or not at all."""
    _native.write_stored_file(*name_and_location(path), content)


def size(path: str) -> int:
    return open_binary(path).size()


def stamp(path: str) -> str:
    """Changes with the file's content."""
    return str(_native.open_stored_file(*name_and_location(path), False).stamp())


def exists(path: str) -> bool:
    return bool(_folders().exists(path)) if is_url(path) else os.path.exists(path)


def is_folder(path: str) -> bool:
    return bool(_folders().is_folder(path)) if is_url(path) else os.path.isdir(path)


def list_folder(path: str) -> list[str]:
    """The names of its files and folders, sorted."""
    return sorted(_folders().names_in(path) if is_url(path) else os.listdir(path))


def make_folders(path: str) -> None:
    if is_url(path):
        _folders().make(path)
    else:
        os.makedirs(path or os.curdir, exist_ok=True)


def remove(path: str) -> None:
    if is_url(path):
        _folders().remove(path)
    else:
        os.remove(path)


def _folders() -> Any:
    from headrace._storage import folders  # It imports asyncio and fsspec.

    return folders
