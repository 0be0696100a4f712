"""The manifests fit Kubernetes' schemas and each other, and their commands run."""

import contextlib
import json
import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import kubernetes_validate
import pytest
import yaml

import headrace
from cluster_support import DEPLOY, get, make_secret, samples_of
from headrace._cli import make_parser
from service_support import Command
from support import wait_until

PROBES = ("startupProbe", "livenessProbe", "readinessProbe")


@pytest.fixture(scope="module")
def manifests():
    """By kind and name."""
    found = [make_secret()]
    for file in (DEPLOY / "kubernetes").iterdir():
        found += yaml.safe_load_all(file.read_text())
    return {(each["kind"], each["metadata"]["name"]): each for each in found}


def pod_of(manifests, name):
    """Its template, its container, and what the command makes of the arguments."""
    template = manifests["Deployment", f"headrace-{name}"]["spec"]["template"]
    [container] = template["spec"]["containers"]
    return template, container, make_parser().parse_args(container["args"])


@pytest.mark.parametrize("version", ["1.28", "1.37"])
def test_manifests_fit_the_schemas(manifests, version):
    for manifest in manifests.values():
        assert kubernetes_validate.validate(manifest, version, strict=True) == version
    misspelt = manifests["Deployment", "headrace-workers"]
    misspelt = json.loads(json.dumps(misspelt).replace("livenessProbe", "livelinessProbe"))
    with pytest.raises(kubernetes_validate.ValidationError, match="livelinessProbe"):
        kubernetes_validate.validate(misspelt, version, strict=True)


@pytest.mark.parametrize("name", ["dispatcher", "workers"])
def test_a_pod_listens_on_the_ports_that_it_names(manifests, name):
    template, container, arguments = pod_of(manifests, name)
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert ports == {"service": arguments.port, "metrics": arguments.metrics_port}
    assert arguments.host == arguments.metrics_host == "0.0.0.0"
    assert {container[probe]["httpGet"]["port"] for probe in PROBES} == {"metrics"}
    selector = manifests["Deployment", f"headrace-{name}"]["spec"]["selector"]
    assert selector["matchLabels"] == template["metadata"]["labels"]


def test_the_parts_fit_together(manifests):
    head, _, dispatcher = pod_of(manifests, "dispatcher")
    pod, _, worker = pod_of(manifests, "workers")
    host, port = worker.dispatcher.split(":")
    service = manifests["Service", host]["spec"]
    assert service["selector"] == head["metadata"]["labels"]
    assert service["ports"] == [{"name": "service", "port": int(port), "targetPort": "service"}]
    assert head["metadata"]["annotations"]["prometheus.io/port"] == str(dispatcher.metrics_port)
    assert worker.drain_timeout < pod["spec"]["terminationGracePeriodSeconds"]
    target = manifests["HorizontalPodAutoscaler", "headrace-workers"]["spec"]["scaleTargetRef"]
    assert "replicas" not in manifests[target["kind"], target["name"]]["spec"]


def test_the_image_runs_the_command_as_a_numbered_user():
    text = (DEPLOY / "Dockerfile").read_text()
    assert json.loads(re.search(r"^ENTRYPOINT (.*)", text, re.MULTILINE)[1]) == ["headrace"]
    assert int(re.search(r"^USER (\d+)", text, re.MULTILINE)[1]) > 0  # For `runAsNonRoot`.


@contextlib.contextmanager
def running(manifests, name, root, *more):
    """A pod's command with its secret, but on free ports of loopback. Yields its probes' URL."""
    template, container, arguments = pod_of(manifests, name)
    volumes = {volume["name"]: volume.get("secret") for volume in template["spec"]["volumes"]}
    for mount in container["volumeMounts"]:
        (folder := root / mount["mountPath"].lstrip("/")).mkdir(parents=True, exist_ok=True)
        for item in (volume := volumes[mount["name"]] or {}).get("items", ()):
            text = manifests["Secret", volume["secretName"]]["stringData"][item["key"]]
            (folder / item["path"]).write_text(text)
    variables = {
        each["name"]: manifests["Secret", key["name"]]["stringData"][key["key"]]
        for each in container["env"]
        if (key := each.get("valueFrom", {}).get("secretKeyRef"))
    }
    more += ("--host=127.0.0.1", "--port=0", "--metrics-host=127.0.0.1", "--metrics-port=0")
    more += (f"--tls-cert={root}{arguments.tls_cert}",)
    environment = {**os.environ, "HEADRACE_TOKEN": "", **variables}
    command = Command(*container["args"], *more, env=environment, stderr=subprocess.PIPE)
    try:
        url = next(line for line in command.process.stderr if "probes are at" in line).split()[-1]
        for probe in (container[each]["httpGet"] for each in PROBES):
            assert url.startswith(f"{probe['scheme'].lower()}:")
            assert get(url + probe["path"]) == (200, "ok\n")
        yield command, url
    finally:
        command.kill()
        command.process.stderr.close()


def test_the_pods_serve_a_job_report_demand_and_drain(manifests, tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_TOKEN", manifests["Secret", "headrace"]["stringData"]["token"])
    [metric] = manifests["HorizontalPodAutoscaler", "headrace-workers"]["spec"]["metrics"]
    [rule] = yaml.safe_load((DEPLOY / "prometheus-adapter.yaml").read_text())["rules"]["external"]
    assert rule["seriesQuery"] == metric["external"]["metric"]["name"]
    started, released = tmp_path / "started", tmp_path / "released"

    def hold(x):
        started.touch()
        while x and not released.exists():
            time.sleep(0.01)
        return x

    with running(manifests, "dispatcher", tmp_path) as (dispatcher, head):

        def wanted():
            return samples_of(get(f"{head}/metrics")[1])[rule["seriesQuery"]][0].value

        more = (f"--dispatcher={dispatcher.address}", "--processes=1")
        with running(manifests, "workers", tmp_path, *more) as (worker, url):
            assert wanted() == 0
            ds = headrace.MapDataset.range(2).map(lambda x: x + 1).map(hold).batch(2)
            with ThreadPoolExecutor() as threads:
                batch = threads.submit(next, iter(ds.distribute(dispatcher.address, timeout=30)))
                wait_until(lambda: started.exists() and wanted() >= 1)
                worker.process.terminate()
                wait_until(lambda: get(f"{url}/readyz") == (503, "draining\n"))
                assert get(f"{url}/healthz")[0] == 200
                released.touch()
                assert list(batch.result()) == [1, 2]
            assert worker.process.wait(30) == 0
