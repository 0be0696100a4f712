"""The doctor's HTML page."""

import html.parser
import time

import headrace
from headrace._doctor import page

HOSTILE = "</style></svg>\"'><script>alert(1)</script><img src=x>&amp;"


def report_with(text):
    stage = {"depth": 0, "runs_python": False, "elements": 64.0, "wait_seconds": 0.0}
    cut = {"compression": None, "build_seconds": 90.0, "bytes": 1.5e9, "code": f"{text} cut code"}
    return {
        "summary": [f"{text} verdict", f"{text} more"],
        "rate": 31.2,
        "first_element_seconds": 0.41,
        "cores": 2,
        "cores_busy": 1.1,
        "bottleneck": f"{text} map",
        "limit": "gil",
        "gil": {"is_limit": True, "held": 0.97},
        "input": {"cold_rate": 31.2, "cached_rate": 40.0, "basis": f"{text} basis"},
        "stall": {"step_seconds": 0.012, "ideal_rate": 83.3, "stalls": True}
        | {"compute": 0.38, "prepare": 0.48, "fetch": 0.14},
        "stages": [
            stage
            | {"name": name, "share": share, "cpu_seconds": share / 30}
            | {"bytes": size, "bytes_per_element": size / 64}
            for name, share, size in [("shuffle", 0.07, 0), (f"{text} map", 0.93, 9633792.0)]
        ],
        "predictions": [
            {"resource": resource, "amount": amount, "rate": 29.0 * amount}
            for resource, amount in [("processes", 2), ("processes", 4), ("cache", 1)]
        ],
        "advice": [
            {key: f"{text} {key}" for key in ("code", "where", "reason", "caveat")}
            | {"rate": 58.0, "tried": True}
        ],
        "storage": {
            "cuts": [
                cut | {"after": None, "rate": 31.2, "recommended": False},
                cut | {"after": f"{text} cut", "rate": 55.0, "recommended": True},
            ],
            "note": f"{text} storing",
        },
        "notes": [f"{text} note"],
    }


class Parsed(html.parser.HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.tags, self.text, self._open = [], "", []
        self.feed(page.render(report).encode().decode())
        assert not self._open

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag not in ("meta", "wbr"):
            self._open.append(tag)

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        if "body" in self._open:
            self.text += data


def test_it_shows_the_figures_and_draws_them_to_scale():
    parsed = Parsed(report_with("x"))
    for shown in ("31.2/s", "48% waiting for prep", "93%", "9.6 MB", "116", "1.5 GB", "1.5 min"):
        assert shown in parsed.text
    assert "The trainer waits 62% of the time" in parsed.text
    assert "x mapbottleneck" in parsed.text
    bars = [(a["class"], a.get("x"), a["width"]) for tag, a in parsed.tags if tag == "rect"]
    assert {("prepare", "38.00%", "48.00%"), ("work", "0.00%", "93.00%")} <= set(bars)


def test_a_caches_rate_does_not_flatten_the_curves():
    report = report_with("x")
    before = [tag for tag in Parsed(report).tags if tag[0] == "circle"]
    report["predictions"][-1]["rate"] = 1e6
    assert [tag for tag in Parsed(report).tags if tag[0] == "circle"] == before != []


def test_every_name_stays_text_and_nothing_is_fetched():
    plain, hostile = Parsed(report_with("NAME")), Parsed(report_with(HOSTILE))
    assert [tag for tag in hostile.tags if tag[0] != "wbr"] == plain.tags
    assert hostile.text == plain.text.replace("NAME", HOSTILE)
    assert plain.text.count("NAME") == 12
    assert not any(tag == "script" or {"src", "href"} & set(a) for tag, a in plain.tags)
    assert "\\udcff verdict" in Parsed(report_with("\udcff")).text


def test_a_report_with_nothing_measured_still_makes_a_page():
    report = report_with("x") | {"limit": "unknown", "gil": {"is_limit": False, "held": None}}
    report |= dict.fromkeys(("rate", "first_element_seconds", "bottleneck", "stall", "storage"))
    report |= {"input": {"cold_rate": None, "cached_rate": None, "basis": ""}, "predictions": []}
    for stage in report["stages"]:
        stage |= {"share": 0, "cpu_seconds": None, "bytes": None, "bytes_per_element": None}
    report["advice"][0] |= {"rate": None, "caveat": None}
    text = Parsed(report).text
    assert "not measured" in text
    assert "None" not in text


def test_a_real_report_makes_a_page():
    def nap(element):
        time.sleep(0.002)
        return element

    dataset = headrace.MapDataset.range(10_000).map(nap).batch(2)
    report = headrace.doctor(dataset, step_time=0.001, seconds=0.5)
    text = Parsed(report.to_json()).text
    assert all(part in text for part in ("map(nap)Python", "The trainer's time", "Predicted rates"))
