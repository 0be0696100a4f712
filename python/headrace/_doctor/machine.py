"""This machine's memory and disks."""

import concurrent.futures
import contextlib
import dataclasses
import mmap
import os
import pathlib
import random
import time
from collections.abc import Sequence

_PAGE = mmap.PAGESIZE
_SAMPLED_FILES = 64
_READERS = 16
_LONGEST_READ = 4 << 20


def memory_bytes() -> int:
    """The memory that this process's programs and page cache can have."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * _PAGE]
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):  # There is no such limit.
            sizes.append(int(pathlib.Path("/sys/fs/cgroup", limit).read_text()))
    return min(sizes)


@dataclasses.dataclass(frozen=True)
class Files:
    """A sample of some local files."""

    sizes: dict[str, int]
    total_bytes: float  # Of them all.

    @classmethod
    def sample(cls, paths: Sequence[str]) -> "Files | None":
        """None unless they are all local."""
        chosen = random.Random().sample(paths, min(len(paths), _SAMPLED_FILES))
        try:
            sizes = {path: os.stat(path).st_size for path in chosen}
        except (OSError, ValueError):
            return None
        total = sum(sizes.values())
        return cls(sizes, total * len(paths) / len(sizes)) if total else None

    def uncached_bytes_per_second(self, read_bytes: float, seconds: float) -> float | None:
        """Of reads at random places that bypass the page cache, and so neither fill nor empty it.

        None where the file system has no such reads.
        """
        wanted = min(read_bytes, _LONGEST_READ)
        length = (int(wanted) // _PAGE + 1) * _PAGE
        files = [(path, size) for path, size in self.sizes.items() if size]
        start = time.perf_counter()

        def read_for_a_while(reader: int) -> int:
            rng, reads = random.Random(), 0
            with mmap.mmap(-1, length) as aligned:
                while not reads or time.perf_counter() < start + seconds:
                    path, size = rng.choice(files)
                    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECT)
                    try:
                        for _ in range(min(8, size // length + 1)):
                            offset = rng.randrange(max(1, size - length)) // _PAGE * _PAGE
                            os.preadv(descriptor, [aligned], offset)
                            reads += 1
                    finally:
                        os.close(descriptor)
            return reads

        try:
            with concurrent.futures.ThreadPoolExecutor(_READERS) as pool:
                reads = sum(pool.map(read_for_a_while, range(_READERS)))
        except OSError:
            return None
        return reads * wanted / (time.perf_counter() - start)
