"""`headrace status`, the metrics and the probes."""

import contextlib
import json
import os
import socket
import urllib.parse

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import headrace
from cluster_support import get, samples_of
from headrace import _cli
from headrace._cli import status as status_command
from headrace.service import Dispatcher, Worker
from headrace.service._dispatcher import fetch_status
from headrace.service._monitor import Monitor, dispatcher_metrics, worker_metrics
from service_support import await_status, secret, service  # noqa: F401
from support import wait_until
from worker_support import workers_on_threads

NAME = 'a "name"\\n\n\x1b[2J\u202e\udc80é} 1'


@pytest.fixture(scope="module")
def address():
    with service(workers=2, lost_after=2) as address:
        iterator = iter(headrace.MapDataset.range(5).distribute(address, share=NAME))
        next(iterator)
        await_status(address, lambda s: any(j["share"] and j["elements"] for j in s["jobs"]))
        yield address
        iterator.close()


@pytest.fixture(scope="module")
def status(address):
    status = fetch_status(address)
    return status | {"jobs": [job for job in status["jobs"] if job["share"]][:1]}


def test_the_table_shows_workers_and_jobs(address, status, capsys):
    assert _cli.main(["status", address]) == 0
    text = capsys.readouterr().out
    assert "Workers: 2   Wanted: " in text
    assert all(worker["address"] in text for worker in status["workers"])
    assert r'a "name"\n\n\x1b[2J\u202e\udc80é} 1' in text


def test_a_reader_that_has_gone_is_no_failure(address):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w", buffering=1) as pipe, contextlib.redirect_stdout(pipe):
        assert _cli.main(["status", address]) == 0


def test_json_has_the_names_as_they_are(address, capsys):
    assert _cli.main(["status", address, "--json"]) == 0
    text = capsys.readouterr().out
    assert text.isascii()
    assert NAME in [job["share"] for job in json.loads(text)["jobs"]]


def test_failures_say_why(address, capsys, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert _cli.main(["status", f"127.0.0.1:{unused.getsockname()[1]}"]) == 1
    assert "connection refused" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="2"):
        _cli.main(["status", "head"])
    assert "HOST:PORT, not 'head'" in capsys.readouterr().err
    monkeypatch.setenv("HEADRACE_TOKEN", "another")
    assert _cli.main(["status", address]) == 1
    assert "another secret" in capsys.readouterr().err


@given(st.text(st.characters(), min_size=1))
@example(NAME)
def test_any_name_stays_text(status, name):
    named = status | {"jobs": [status["jobs"][0] | dict.fromkeys(("share", "stalled"), name)]}
    assert all(line.isprintable() for line in status_command._lines(named))
    samples = samples_of("\n".join(dispatcher_metrics(named)).encode().decode())
    [stalled] = samples["headrace_job_stalled"]
    assert stalled.labels["share"] == name.encode(errors="backslashreplace").decode()
    assert stalled.value == 1


def test_metrics_give_every_figure_of_the_status(status):
    with Monitor(lambda: status, dispatcher_metrics, port=0) as monitor:
        code, text = get(f"{monitor.url}/metrics")
    values = {name: [each.value for each in found] for name, found in samples_of(text).items()}
    assert code == 200
    assert values["headrace_wanted_workers"] == [status["wanted_workers"]]
    assert (values["headrace_workers"], values["headrace_jobs"]) == ([2], [1])
    for kind, records in (("worker", status["workers"]), ("job", status["jobs"])):
        for key in [key for key, value in records[0].items() if isinstance(value, int | float)]:
            [name] = {f"headrace_{kind}_{key}{end}" for end in ("", "_total", "_ratio")} & {*values}
            assert values[name] == [record[key] for record in records]


def test_a_worker_is_ready_while_it_has_a_dispatcher_and_takes_tasks():
    with (
        workers_on_threads(),
        Dispatcher(lost_after=2) as first,
        Worker(first.address, processes=1) as worker,
        Monitor(worker._status, worker_metrics, port=0) as monitor,
    ):

        def await_answer(*answer):
            wait_until(lambda: get(f"{monitor.url}/readyz") == answer)
            assert get(f"{monitor.url}/healthz") == (200, "ok\n")

        await_answer(200, "ok\n")
        first.close()
        await_answer(503, "the dispatcher does not answer\n")
        with Dispatcher(int(first.address.rpartition(":")[2])):
            await_answer(200, "ok\n")
            worker.drain()
            await_answer(503, "draining\n")


def test_idle_and_garbled_requests_keep_no_probe_out(status):
    with Monitor(lambda: status, dispatcher_metrics, port=0) as monitor:
        url = urllib.parse.urlsplit(monitor.url)
        assert url.hostname == "127.0.0.1"
        with contextlib.ExitStack() as stack:
            for _ in range(50):
                peer = stack.enter_context(socket.create_connection((url.hostname, url.port)))
            peer.sendall(b"\0\xff nonsense\r\n\r\n")
            assert get(f"{monitor.url}/readyz?verbose") == (200, "ok\n")
            assert get(f"{monitor.url}/elsewhere")[0] == 404


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--metrics-host=0.0.0.0", "--metrics-port=0"], "needs TLS"),
        (["--metrics-host=127.0.0.1"], "needs --metrics-port"),
        (["--metrics-port=65536"], "between 0 and 65535"),
    ],
)
def test_bad_options_are_refused(options, message, capsys, monkeypatch):
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)
    with pytest.raises(SystemExit):
        _cli.main(["dispatcher", "--port=0", *options])
    assert message in capsys.readouterr().err
