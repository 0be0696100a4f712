"""Runs workloads beside their peers, and exits with 1 if a target is missed."""

import argparse
import dataclasses
import json
import os
import pathlib
import statistics
import subprocess
import sys
from typing import Any

import inputs
from workload import Findings, Study, Workload
from workloads import WORKLOADS

Results = dict[str, dict[str, float]]

ENVIRONMENT = {
    "HEADRACE_CACHE_DIR": str(inputs.FOLDER / "cache"),
    "JAX_PLATFORMS": "cpu",
    "NO_GCE_CHECK": "true",
}


def measure(workload: str, contestant: str, seconds: float) -> dict[str, float]:
    script = pathlib.Path(__file__).with_name("measure.py")
    result = subprocess.run(
        [sys.executable, script, workload, contestant, str(seconds)], capture_output=True, text=True
    )
    if not result.stdout:
        sys.exit(f"{contestant} failed in {workload}:\n{result.stderr}")
    return dict(json.loads(result.stdout.splitlines()[-1]))


def medians(name: str, workload: Workload, rounds: int, seconds: float) -> Results:
    contestants = workload.contestants
    for contestant, entry in contestants.items():
        workload.files(entry.data)
        measure(name, contestant, 0)  # This also warms the page cache, and builds any index.
    runs = [{each: measure(name, each, seconds) for each in contestants} for _ in range(rounds)]
    return {
        each: {key: statistics.median(run[each][key] for run in runs) for key in runs[0][each]}
        for each in contestants
    }


def findings_of(workload: Workload, results: Results) -> Findings:
    rows = [
        [
            name,
            f"{result['rate']:,.0f}",
            f"{result['first_batch'] * 1000:,.0f} ms",
            f"{result['megabytes']:,.0f} MiB",
        ]
        for name, result in results.items()
    ]
    verdicts, ratios = [], []
    for target in workload.targets:
        ours, theirs = results[target.contestant], results[target.peer]
        ratios.append(ratio := ours["rate"] / theirs["rate"])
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
    header = [workload.note, "per second", "first batch", "peak memory"]
    return Findings(header, rows, verdicts, min(ratios, default=None))


def show(findings: Findings) -> None:
    rows = [findings.header, *findings.rows]
    if len(rows[0][0]) > 40:
        print(f"  {rows[0][0]}")
        rows[0] = ["", *rows[0][1:]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        print(f"  {first:{widths[0]}}", *map(str.rjust, rest, widths[1:]), sep="   ")
    for claim, holds in findings.verdicts:
        print(f"  {'met' if holds else 'MISSED':7}{claim}")
    sys.stdout.flush()


def run(name: str, rounds: int, seconds: float) -> dict[str, Any]:
    print(name, flush=True)
    entry, results = WORKLOADS[name], {}
    if isinstance(entry, Study):
        findings = entry.run(rounds, seconds)
    else:
        results = medians(name, entry, rounds, seconds)
        findings = findings_of(entry, results)
    show(findings)
    return {"rounds": rounds, "seconds": seconds, "results": results} | dataclasses.asdict(findings)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all workloads")
    parser.add_argument("--list", action="store_true", help="name the workloads")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3, help="for each measurement")
    parser.add_argument("--json", type=pathlib.Path, metavar="FILE", help="add the results to this")
    arguments = parser.parse_args()
    if arguments.list:
        print(*WORKLOADS, sep="\n")
        return 0
    if unknown := set(arguments.names) - set(WORKLOADS):
        parser.error(f"no workload is named {unknown.pop()}; there are {', '.join(WORKLOADS)}")
    os.environ.update(ENVIRONMENT)
    file = arguments.json
    outcomes = json.loads(file.read_text()) if file and file.exists() else {}
    all_met = True
    for name in arguments.names or WORKLOADS:
        outcomes[name] = run(name, arguments.rounds, arguments.seconds)
        all_met &= all(holds for _, holds in outcomes[name]["verdicts"])
        if file:
            file.write_text(json.dumps(outcomes, indent=1))
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
