"""Worker processes.

A client's `Pool` hands the tasks of its jobs to workers, each behind a `Transport`. A job is either
a whole stream that one worker runs, or a MapDataset whose ranges any worker can make.
"""

from headrace._workers._distribute import distribute
from headrace._workers._lanes import mp_prefetch

__all__ = ["distribute", "mp_prefetch"]
