"""Measures or checks one contestant, in a process of its own: `measure.py WORKLOAD NAME SECONDS`.

With no seconds it checks the output instead.
"""

import json
import sys
import time
from collections.abc import Iterator

import psutil

from workload import Workload
from workloads import WORKLOADS


def peak_megabytes() -> float:
    """The sum of the peak resident sizes of this process and its workers."""
    process = psutil.Process()
    total = 0
    for each in [process, *process.children(recursive=True)]:
        with open(f"/proc/{each.pid}/status") as status:
            total += sum(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    return total / 1024


def rest_of_pass(counts: Iterator[int]) -> dict[str, float]:
    records, megabytes = 0, 0.0
    began = ended = weighed = time.perf_counter()
    for count in counts:
        records, ended = records + count, time.perf_counter()
        if ended - weighed > 0.5:  # Workers have left by the end.
            megabytes, weighed = peak_megabytes(), ended
    return {"rate": records / (ended - began), "megabytes": max(megabytes, peak_megabytes())}


def main(workload_name: str, name: str, seconds: float) -> dict[str, float]:
    workload = WORKLOADS[workload_name]
    assert isinstance(workload, Workload)
    contestant = workload.contestants[name]
    start = contestant.prepare(workload.files(contestant.data))
    if seconds == 0:
        workload.check(start(), contestant.data)
        return {}

    began = time.perf_counter()
    batches = start()
    next(batches)
    first_batch = time.perf_counter() - began

    if workload.is_one_pass:
        return {"first_batch": first_batch} | rest_of_pass(map(workload.records_in, batches))

    def rate_over(duration: float) -> float:
        records, began, end = 0, workload.clock(), time.perf_counter() + duration
        while time.perf_counter() < end:
            records += workload.records_in(next(batches))
        return records / (workload.clock() - began)

    # Workers start, tuners settle, and what was read ahead is used up.
    rate_over(max(seconds / 2, workload.warm_up_seconds))
    return {"rate": rate_over(seconds), "first_batch": first_batch, "megabytes": peak_megabytes()}


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], sys.argv[2], float(sys.argv[3]))), flush=True)
