"""`headrace status`."""

from __future__ import annotations

import argparse
import datetime
import json
import sys
from collections.abc import Iterator
from typing import Any

from headrace._cli.survey import print_lines, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("address", metavar="HOST:PORT", help="the dispatcher's address")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(action=_status, parser=parser)


def _status(arguments: argparse.Namespace) -> int:
    from headrace.service._dispatcher import fetch_status
    from headrace.service._link import describe

    try:
        status = fetch_status(arguments.address)
    except ValueError as error:
        arguments.parser.error(str(error))
    except OSError as error:
        why = printable(str(error) if isinstance(error, PermissionError) else describe(error))
        print(f"headrace status: no status from {arguments.address}: {why}", file=sys.stderr)
        return 1
    print_lines([json.dumps(status, indent=2)] if arguments.json else _lines(status))
    return 0


def _lines(status: dict[str, Any]) -> Iterator[str]:
    workers, jobs = status["workers"], status["jobs"]
    uptime = datetime.timedelta(seconds=round(status["uptime_seconds"]))
    yield f"{printable(status['build'])}, up {uptime}"
    yield f"Workers: {len(workers)}   Wanted: {status['wanted_workers']}   Jobs: {len(jobs)}"
    yield from _table([_worker_row(worker) for worker in workers])
    yield from _table([_job_row(job) for job in jobs])


def _worker_row(worker: dict[str, Any]) -> dict[str, str]:
    return {
        "WORKER": worker["address"],
        "PROCESSES": str(worker["processes"]),
        "CONNECTIONS": str(worker["connections"]),
        "LOAD": f"{worker['load']:.0%}",
        "WINDOW": f"{worker['window_bytes'] / 2**20:,.0f} MiB",
        "STATE": "draining" if worker["draining"] else "ready",
    }


def _job_row(job: dict[str, Any]) -> dict[str, str]:
    return {
        "JOB": job["id"][:8],
        "CLIENT": job["client"],
        "SHARE": job["share"] or "-",
        "SHARD": "/".join(map(str, job["shard"] or "-")),
        "PROCESSES": str(job["processes"]),
        "WANTED": f"{job['wanted_processes']:.1f}",
        "ELEMENTS": f"{job['elements']:,}",
        "ELEMENTS/S": f"{job['elements_per_second']:,.1f}",
        "MB/S": f"{job['bytes_per_second'] / 1e6:,.1f}",
        "STARVED": f"{job['starved']:.0%}",
        "STATE": f"stalled: {job['stalled']}" if job["stalled"] else "running",
    }


def _table(rows: list[dict[str, str]]) -> Iterator[str]:
    if not rows:
        return
    lines = [list(rows[0]), *([printable(cell) for cell in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    yield ""
    for line in lines:
        yield "  ".join(map(str.ljust, line, widths)).rstrip()
