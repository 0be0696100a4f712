"""The manual's examples run, and its reference and our names match Grain's."""

import importlib
import inspect
import pathlib
import re
import tomllib
import typing

import pytest

from support import run_script

ROOT = pathlib.Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OF_GRAIN = [
    "",
    ".checkpoint",
    ".constants",
    ".experimental",
    ".multiprocessing",
    ".python",
    ".python.experimental",
    ".samplers",
    ".sharding",
    ".sources",
    ".transforms",
]


def examples_of(page):
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    needs = (re.match(r"# needs: (\w+)", block) for block in blocks)
    return [
        block
        for block, need in zip(blocks, needs, strict=True)
        if not need or importlib.util.find_spec(need[1])
    ]


@pytest.mark.parametrize("page", list(filter(examples_of, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_script("\n".join(examples_of(page)))


def anchors_of(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)


def test_the_manual_leaves_out_no_page_example_or_extra():
    readme, api, tutorial = (
        (ROOT / name).read_text() for name in ("README.md", "docs/api.md", "docs/tutorial.md")
    )
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
    assert [each.name for each in ROOT.glob("examples/*.py") if each.name not in tutorial] == []
    assert [name for name in extras if f"`{name}`" not in api.split("## Optional")[1]] == []


@pytest.mark.parametrize("module", [*OF_GRAIN, ".ops", ".records", ".service"])
def test_the_reference_has_every_public_name(module):
    words = set(re.findall(r"\w+", (ROOT / "docs" / "api.md").read_text()))
    assert set(importlib.import_module("headrace" + module).__all__) <= words


def parameters_of(function):
    found = inspect.signature(function).parameters.values()
    return [
        (p.name, p.kind, p.default is p.empty)
        for p in found
        if p.name not in ("self", "cls") and p.name[0] != "_"
    ]


def assert_accepts_the_same(ours, theirs):
    expected = parameters_of(theirs)
    actual = parameters_of(ours)

    if not any(kind is inspect.Parameter.VAR_KEYWORD for _, kind, _ in actual):
        assert [name for name, _, _ in actual[: len(expected)]] == [
            name for name, _, _ in expected
        ], ours
    required = {name for name, _, is_required in expected if is_required}
    assert {
        name for name, kind, is_required in actual if is_required and kind.name[:3] != "VAR"
    } <= required, ours


@pytest.mark.parametrize("module", OF_GRAIN)
def test_every_public_name_of_grains_is_here(module):
    ours, theirs = (importlib.import_module(package + module) for package in ("headrace", "grain"))
    for name in set(dir(theirs)) - {"monitoring", "proto"}:
        if name.startswith("_"):
            continue
        one, other = getattr(ours, name), getattr(theirs, name)
        if inspect.isfunction(other):
            assert_accepts_the_same(one, other)
        if inspect.isclass(other) and inspect.isfunction(other.__init__):
            if typing.Protocol not in other.__mro__:  # Its constructor hides the real one.
                assert_accepts_the_same(one.__init__, other.__init__)
            for method, function in inspect.getmembers(other, inspect.isfunction):
                if not method.startswith("_") and method != "enable_shared_memory_output":
                    assert_accepts_the_same(getattr(one, method), function)
