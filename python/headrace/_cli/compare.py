"""`headrace compare`: exits with 0 if the streams agree, 1 if not, and 2 if it cannot tell."""

import argparse
import itertools
import json
import os
import pathlib
import subprocess
import sys
import tempfile
from typing import Any

from headrace import _alias

Report = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        metavar="FILE.py:FUNCTION",
        help="a function that returns a dataset, a DataLoader or an iterator",
    )
    parser.add_argument("--steps", type=int, default=100, help="elements to compare (default: 100)")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(action=_compare, parser=parser)


def _probe(library: str, arguments: argparse.Namespace) -> Report:
    """Runs the pipeline in a process of its own, whose output goes to stderr."""
    environment = os.environ | {"PYTHONPATH": _alias.search_path(library == "Headrace")}
    with tempfile.TemporaryDirectory() as folder:
        report = pathlib.Path(folder, "report.json")
        command = [sys.executable, "-m", "headrace._cli.probe", library, arguments.target]
        subprocess.run([*command, str(arguments.steps), report], env=environment, stdout=sys.stderr)
        if not report.exists():
            arguments.parser.exit(
                2, f"headrace compare: the pipeline did not run under {library}\n"
            )
        return dict(json.loads(report.read_text()))


def _first_difference(theirs: Report, ours: Report) -> Report | None:
    absent = ["", "nothing"]
    for step, (one, other) in enumerate(itertools.zip_longest(theirs["steps"], ours["steps"])):
        if one is None or other is None:
            texts = ["the end" if each is None else "an element" for each in (one, other)]
            return {"step": step, "part": "element", "grain": texts[0], "headrace": texts[1]}
        for part in one | other:
            (digest, text), (our_digest, our_text) = one.get(part, absent), other.get(part, absent)
            if digest != our_digest:
                return {"step": step, "part": part, "grain": text, "headrace": our_text}
    return None


def _print(result: Report) -> None:
    if (difference := result["difference"]) is None:
        ending = ", which is all of them" if result["reached_end"] else ""
        compared = "elements and states" if result["compared_states"] else "elements"
        print(f"The {compared} agree for {result['steps']:,} steps{ending}.")
    else:
        print(f"The streams differ at step {difference['step']}, in {difference['part']}:")
        print(f"  Grain:    {difference['grain']}\n  Headrace: {difference['headrace']}")
        if result["grain_repeats_itself"]:
            print("docs/migrating.md lists the cases in which Headrace differs on purpose.")
        else:
            print("Two runs under Grain differ too, so the pipeline is not deterministic.")
    theirs, ours = result["grain_rate"], result["headrace_rate"]
    print(f"Grain:    {theirs:12,.1f} elements a second")
    print(f"Headrace: {ours:12,.1f} elements a second ({ours / theirs if theirs else 1:.1f}x)")
    if libraries := " and ".join(result["rate_includes_start"]):
        print(f"The stream is short, so the time under {libraries} includes its start.")


def _compare(arguments: argparse.Namespace) -> int:
    path, _, function = arguments.target.rpartition(":")
    if not path or not function.isidentifier():
        arguments.parser.error(f"expected FILE.py:FUNCTION, not {arguments.target!r}")
    if not os.path.isfile(path):
        arguments.parser.error(f"there is no file {path}")
    if arguments.steps <= 0:
        arguments.parser.error("--steps must be positive")
    theirs, ours = _probe("Grain", arguments), _probe("Headrace", arguments)
    if not theirs["steps"] and not ours["steps"]:
        arguments.parser.exit(2, "headrace compare: the pipeline has no elements\n")
    difference = _first_difference(theirs, ours)
    result = {
        "agree": difference is None,
        "steps": len(ours["steps"]),
        "reached_end": len(ours["steps"]) < arguments.steps,
        "compared_states": ours["has_states"],
        "difference": difference,
        "grain_rate": theirs["rate"],
        "headrace_rate": ours["rate"],
        "rate_includes_start": [
            library
            for library, report in (("Grain", theirs), ("Headrace", ours))
            if report["includes_start"]
        ],
    }
    if difference is not None:
        result["grain_repeats_itself"] = not _first_difference(theirs, _probe("Grain", arguments))
    if arguments.json:
        print(json.dumps(result, indent=2))
    else:
        _print(result)
    return 0 if difference is None else 1
