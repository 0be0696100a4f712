"""Listing remote folders. fsspec's own walk passes over a folder that fails, so it is not used."""

import errno
import fnmatch
import re
import time
import urllib.parse
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from headrace import _native
from headrace._storage import faults
from headrace._storage.connections import store_of
from headrace._storage.stores import version_in
from headrace._storage.urls import is_chain, is_web, join, like, name_and_location

T = TypeVar("T")
Details = dict[str, Any]

# Without the right to list, a store refuses a missing name.
_SIGNS_OF_NO_FILE = (errno.ENOENT, errno.EISDIR, errno.EACCES, errno.EINVAL)
_MEANINGFUL_ESCAPE = re.compile(r"%(23|25|2F|3F)", re.IGNORECASE)


def _ask(url: str, question: Callable[[Any, str], T]) -> T:
    """Calls `question(filesystem, path)` with retries, and never from a cached listing."""
    backoff = faults.Backoff(url)
    while True:
        try:
            store = store_of(url)
            with store.turn:
                store.filesystem.invalidate_cache()
                return question(store.filesystem, store.path_of(url))
        except Exception as error:
            if (pause := backoff.pause_after(error)) is None:
                raise faults.final_error(error, url)() from error
        time.sleep(pause)


def is_file(url: str, signs_of_none: tuple[int, ...] = _SIGNS_OF_NO_FILE) -> bool:
    try:
        _native.open_stored_file(*name_and_location(url), False)
    except OSError as error:
        if error.errno not in signs_of_none:
            raise
        return False
    return True


def is_folder(url: str) -> bool:
    try:
        if is_web(url):
            return bool(_entries(url))
        return bool(_ask(url, lambda system, path: system.info(path))["type"] == "directory")
    except FileNotFoundError:
        return False


def exists(url: str) -> bool:
    return is_file(url, (errno.ENOENT, errno.EISDIR)) or is_folder(url)


def make(url: str) -> None:
    if store_of(url).has_folders and not is_web(url):
        _ask(url, lambda system, path: system.makedirs(path, exist_ok=True))


def remove(url: str) -> None:
    _ask(url, lambda system, path: system.rm_file(path))


def _unescaped(link: str) -> str:
    """The name that a page's link stands for. What would change a URL's meaning stays escaped."""
    try:
        return urllib.parse.unquote(_MEANINGFUL_ESCAPE.sub(r"%25\1", link), errors="strict")
    except UnicodeError:
        return link


def _entries(url: str) -> dict[str, Details]:
    def ask(system: Any, path: str) -> dict[str, Details]:
        entries = {}
        for details in system.ls(path.rstrip("/") + "/" if is_web(url) else path, detail=True):
            name = details["name"].strip("/")
            folder, _, last = name.rpartition("/")
            # A bucket may list the folder's own marker, and a page has links to other places.
            if is_web(url) and (folder != path.rstrip("/") or re.search(r"[?#]|^\.\.?$", last)):
                continue
            if name != path.strip("/"):
                entries[_unescaped(last) if is_web(url) else last] = details
        return entries

    return _ask(url, ask)


def names_in(url: str) -> list[str]:
    return list(_entries(url))


def files_under(url: str) -> dict[str, str]:
    """By path from `url`: the size, a space and the tag of each file, or nothing if unknown."""

    def find(system: Any, path: str) -> dict[str, str]:
        start = len(path.rstrip("/")) + 1
        return {
            name[start:]: "{} {}".format(*version_in(details))
            for name, details in system.find(path, detail=True).items()
            if details["type"] == "file"
        }

    def walk(folder: str, prefix: str) -> Iterator[str]:
        for name, details in _entries(folder).items():
            if details["type"] == "directory":
                yield from walk(join(folder, name), f"{prefix}{name}/")
            else:
                yield prefix + name

    # Only a bucket's listing is known to spell a version as its objects do.
    return dict.fromkeys(walk(url, ""), "") if store_of(url).has_folders else _ask(url, find)


def _magic_in(url: str) -> re.Match[str] | None:
    """In a web address, `?` begins the query, and brackets may hold the host."""
    if is_web(url):
        return re.compile(r"[*\[]").search(url.partition("?")[0], url.find("/", len("https://")))
    return re.search(r"[*?\[]", _split_chain(url)[0].partition("?versionId=")[0])


def _split_chain(url: str) -> tuple[str, str]:
    """The part that holds the path, and the rest, as in `zip://*.txt::s3://bucket/a.zip`."""
    end = url.find("::", url.index("://")) if is_chain(url) else -1
    return (url, "") if end < 0 else (url[:end], url[end:])


def is_glob(url: str) -> bool:
    return _magic_in(url) is not None


def glob(pattern: str) -> list[str]:
    """The matching files, sorted. As on a disk, `*` matches no hidden name, and `**` any depth."""
    head, rest = _split_chain(pattern)
    magic = _magic_in(pattern)
    start = head.rfind("/", 0, magic.start() if magic else None) + 1

    def match(folder: str, parts: list[str]) -> Iterator[str]:
        try:
            entries = _entries(like(pattern, folder + rest))
        except FileNotFoundError:
            return
        part = parts[0]
        if part == "**":
            yield from match(folder, parts[1:] or ["*"])
        for name, details in entries.items():
            is_hidden = name.startswith(".") and not part.startswith(".")
            if is_hidden or not (name == part or fnmatch.fnmatchcase(name, part)):
                continue
            remaining = parts if part == "**" else parts[1:]
            if details["type"] == "directory" and remaining:
                yield from match(f"{folder}{name}/", remaining)
            elif details["type"] != "directory" and not remaining:
                yield folder + name

    names = sorted(set(match(head[:start], head[start:].split("/"))))
    return [like(pattern, name + rest) for name in names]
