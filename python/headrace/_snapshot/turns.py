"""Lets one process at a time write in a folder.

A lock on a file settles it at once where the file system has locks, and is freed when its holder
dies. Object stores have none, and those of some shared file systems hold on one host alone, so
each writer also keeps a lease: a small file that it rewrites every few seconds. A process may write
once its lease is the only live one. Of several, all but the first by name withdraw.
"""

import contextlib
import errno
import fcntl
import hashlib
import os
import pathlib
import re
import secrets
import threading
import time
from typing import Self

from headrace import _storage

_LOCK = "snapshot.lock"
_LEASE = re.compile(r"snapshot-([0-9a-f]{16})-[0-9a-f]{16}\.lease")
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL)

# A lease that has not changed for this long, by the watcher's own clock, is dead.
LEASE_SECONDS = 60.0


class LostTurnError(Exception):
    """Others have taken this process for dead."""


def is_mark(name: str) -> bool:
    return name == _LOCK or _LEASE.fullmatch(name) is not None


def names_in(folder: str) -> list[str]:
    try:
        return _storage.list_folder(folder)
    except FileNotFoundError:  # A bucket has no empty folders.
        return []


def _reach_of(descriptor: int) -> str | None:
    """The same for all processes that a lock on this file is sure to keep out."""
    try:
        kernel = pathlib.Path("/proc/sys/kernel/random/boot_id").read_text()
    except OSError:
        return None
    status = os.fstat(descriptor)
    return hashlib.sha256(f"{kernel} {status.st_dev} {status.st_ino}".encode()).hexdigest()[:16]


class Turn:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._lock: int | None = None
        self._reach = secrets.token_hex(8)
        self._lease: str | None = None
        self._seen: dict[str, tuple[str, float]] = {}
        self._withdrawn = threading.Event()
        self._renewer: threading.Thread | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self.withdraw()
        finally:
            if self._lock is not None:
                with contextlib.suppress(OSError):  # A forked child would keep it otherwise.
                    fcntl.flock(self._lock, fcntl.LOCK_UN)
                os.close(self._lock)

    def try_to_take(self) -> bool:
        if not (_storage.is_url(self._folder) or self._try_lock()):
            return False
        if self._lease is None:
            if self._rivals():
                return False
            self._apply()
        rivals = self._rivals()
        if rivals and min(rivals) < str(self._lease):
            self.withdraw()
        return not rivals

    @property
    def lease(self) -> str:
        """The name of a file that is in this folder alone, and only during this turn."""
        assert self._lease is not None
        return self._lease

    def is_held(self) -> bool:
        return self._lease is not None and _storage.exists(self._path(self._lease))

    def withdraw(self) -> None:
        lease, self._lease = self._lease, None
        self._withdrawn.set()
        if self._renewer is not None:
            self._renewer.join()
        if lease is not None:
            with contextlib.suppress(OSError):  # It then runs out by itself.
                _storage.remove(self._path(lease))

    def _path(self, name: str) -> str:
        return _storage.join(self._folder, name)

    def _try_lock(self) -> bool:
        if self._lock is None:
            self._lock = os.open(self._path(_LOCK), os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
        else:
            self._reach = _reach_of(self._lock) or self._reach
        return True

    def _apply(self) -> None:
        self._lease = f"snapshot-{self._reach}-{secrets.token_hex(8)}.lease"
        path, withdrawn = self._path(self._lease), threading.Event()
        self._withdrawn = withdrawn
        _storage.write_bytes(path, secrets.token_hex(8).encode())

        def renew() -> None:
            while not withdrawn.wait(LEASE_SECONDS / 6):
                with contextlib.suppress(OSError):
                    if _storage.exists(path):
                        _storage.write_bytes(path, secrets.token_hex(8).encode())

        renewer = threading.Thread(target=renew, name="headrace-lease", daemon=True)
        renewer.start()
        self._renewer = renewer

    def _rivals(self) -> list[str]:
        """The live leases of others. Dead ones are deleted."""
        rivals = []
        for lease in filter(None, map(_LEASE.fullmatch, names_in(self._folder))):
            if lease[0] == self._lease:
                continue
            with contextlib.suppress(FileNotFoundError):
                # One from within the lock's reach is dead, or its holder would have the lock.
                if lease[1] != self._reach and self._is_renewed(lease[0]):
                    rivals.append(lease[0])
                else:
                    _storage.remove(self._path(lease[0]))
        return rivals

    def _is_renewed(self, lease: str) -> bool:
        try:
            stamp = _storage.stamp(self._path(lease))
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
            return True  # It was replaced just now.
        if lease not in self._seen or self._seen[lease][0] != stamp:
            self._seen[lease] = stamp, time.monotonic()
        return time.monotonic() - self._seen[lease][1] < LEASE_SECONDS
