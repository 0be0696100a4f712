"""Runs workloads beside their peers, and exits with 1 if a target is missed."""

import argparse
import json
import os
import pathlib
import statistics
import subprocess
import sys

import inputs
from workload import Workload
from workloads import WORKLOADS

Results = dict[str, dict[str, float]]


def measure(workload: str, contestant: str, seconds: float) -> dict[str, float]:
    script = pathlib.Path(__file__).with_name("measure.py")
    environment = {
        "HEADRACE_CACHE_DIR": str(inputs.FOLDER / "cache"),
        "JAX_PLATFORMS": "cpu",
        "NO_GCE_CHECK": "true",
    }
    result = subprocess.run(
        [sys.executable, script, workload, contestant, str(seconds)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    if not result.stdout:
        sys.exit(f"{contestant} failed in {workload}:\n{result.stderr}")
    return dict(json.loads(result.stdout.splitlines()[-1]))


def medians(name: str, rounds: int, seconds: float) -> Results:
    contestants = WORKLOADS[name].contestants
    for contestant, entry in contestants.items():
        WORKLOADS[name].files(entry.data)
        measure(name, contestant, 0)  # This also warms the page cache, and builds any index.
    runs = [{each: measure(name, each, seconds) for each in contestants} for _ in range(rounds)]
    return {
        each: {key: statistics.median(run[each][key] for run in runs) for key in runs[0][each]}
        for each in contestants
    }


def report(workload: Workload, results: Results) -> bool:
    if workload.note:
        print(f"  {workload.note}")
    print(f"  {'':34}{'per second':>14}{'first batch':>14}{'peak memory':>14}")
    for name, result in results.items():
        print(
            f"  {name:34}{result['rate']:14,.0f}{result['first_batch'] * 1000:11,.0f} ms"
            f"{result['megabytes']:10,.0f} MiB"
        )
    verdicts = []
    for target in workload.targets:
        ours, theirs = results[target.contestant], results[target.peer]
        ratio = ours["rate"] / theirs["rate"]
        claim = f"{target.contestant} is {ratio:.2f}x {target.peer} (target {target.ratio}x)"
        verdicts.append((claim, ratio >= target.ratio))
        if target.in_less_memory:
            verdicts.append(
                (f"less memory than {target.peer}", ours["megabytes"] < theirs["megabytes"])
            )
    if (limit := workload.first_batch_seconds) is not None:
        verdicts.append(
            (f"first batch within {limit} s", results["Headrace"]["first_batch"] < limit)
        )
    if (least := workload.least_rate) is not None:
        verdicts.append((f"at least {least:,} a second", results["Headrace"]["rate"] >= least))
    for claim, holds in verdicts:
        print(f"  {'met' if holds else 'MISSED':7}{claim}", flush=True)
    return all(holds for _, holds in verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all workloads")
    parser.add_argument("--list", action="store_true", help="name the workloads")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3, help="for each measurement")
    arguments = parser.parse_args()
    if arguments.list:
        print(*WORKLOADS, sep="\n")
        return 0
    if unknown := set(arguments.names) - set(WORKLOADS):
        parser.error(f"no workload is named {unknown.pop()}; there are {', '.join(WORKLOADS)}")
    all_met = True
    for name in arguments.names or WORKLOADS:
        print(name, flush=True)
        all_met &= report(WORKLOADS[name], medians(name, arguments.rounds, arguments.seconds))
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
