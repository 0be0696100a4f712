"""Real stores on loopback, and a proxy that spoils their answers."""

import contextlib
import dataclasses
import functools
import http.client
import http.server
import json
import os
import re
import shutil
import socket
import struct
import subprocess
import sys
import threading
import time
import uuid

import pytest

# No client may look for a metadata server, or for any endpoint but the one that it is given.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["NO_GCE_CHECK"] = "true"
os.environ["GCSFS_NO_TELEMETRY"] = "true"
os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"

HOST = "127.0.0.1"
BUCKET = "bucket"


@dataclasses.dataclass
class Folder:
    """An empty remote folder."""

    url: str
    options: dict
    proxy: "Proxy | None" = None

    def __truediv__(self, name):
        from headrace import _storage

        return _storage.as_path(f"{self.url}/{name}", self.options)


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, handler):
        super().__init__((HOST, 0), handler)
        self.port = self.server_address[1]
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients hang up on what they no longer want."""

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()


class _Handler(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def answer(self, status, headers=(), body=b""):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


class _RangeHandler(_Handler):
    def do_GET(self):
        path = self.translate_path(self.path)
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not wanted or not os.path.isfile(path):
            return super().do_GET()
        with open(path, "rb") as file:
            status, first = os.fstat(file.fileno()), int(wanted[1])
            part = os.pread(file.fileno(), int(wanted[2]) + 1 - first, first)
        span = f"{first}-{first + len(part) - 1}" if part else "*"
        tag = f'"{status.st_ino}-{status.st_mtime_ns}"'
        headers = {"Content-Range": f"bytes {span}/{status.st_size}", "ETag": tag}
        return self.answer(206 if part else 416, headers, part)

    def do_PUT(self):
        path = self.translate_path(self.path)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(hidden := os.path.join(self.directory, f".{uuid.uuid4()}"), "wb") as file:
            file.write(self.body())
        os.replace(hidden, path)
        self.answer(201)


def web_server(folder, ranges=True):
    return _Server(functools.partial(_RangeHandler if ranges else _Handler, directory=folder))


class _ProxyHandler(_Handler):
    def forward(self):
        proxy, body = self.server, self.body()
        with proxy.lock:
            proxy.requests.append((self.command, self.path, self.headers.get("Range")))
        fault = proxy.fault(self)
        if isinstance(fault, int):
            return self.answer(fault)
        if isinstance(fault, tuple):
            return self.answer(*fault)
        if fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
            return self.connection.close()
        with contextlib.closing(http.client.HTTPConnection(HOST, proxy.upstream)) as upstream:
            asked = {name: value for name, value in self.headers.items() if name != "Expect"}
            upstream.request(self.command, self.path, body, asked)
            reply = upstream.getresponse()
            content = reply.read()
        kept = ("etag", "content-range", "content-type", "last-modified", "location", "range")
        headers = {name: value for name, value in reply.getheaders() if name.lower() in kept}
        if self.command == "HEAD":
            headers["Content-Length"] = reply.getheader("Content-Length", "0")
        if isinstance(fault, dict):
            headers |= fault
        if fault == "cut":  # The connection ends early.
            headers["Content-Length"], self.close_connection = len(content), True
        if fault in ("cut", "short"):
            content = content[: len(content) // 2]
        return self.answer(reply.status, headers, content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


class Proxy(_Server):
    """`fault(request)` may wait, and gives None, "reset", "cut", "short", a dict of headers to add,
    a status, or a status with its headers."""

    def __init__(self, upstream):
        self.upstream, self.requests, self.lock = upstream, [], threading.Lock()
        self.fault = lambda request: None
        super().__init__(_ProxyHandler)


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def options_for(scheme, port):
    endpoint = f"http://{HOST}:{port}"
    if scheme == "s3":
        return {"endpoint_url": endpoint, "key": "dummy", "secret": "dummy"}
    return {"endpoint_url": endpoint, "token": "anon", "project": "test"} if scheme == "gs" else {}


@contextlib.contextmanager
def seaweed(folder):
    """SeaweedFS's S3 port. It checks signatures."""
    s3fs = pytest.importorskip("s3fs")
    program = shutil.which("weed", path=f"{sys.prefix}/seaweedfs/bin") or shutil.which("weed")
    if not program:
        pytest.skip("SeaweedFS's `weed` is not installed")
    keys = [{"accessKey": "dummy", "secretKey": "dummy"}]
    user = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    flags = dict(zip(names, _free_ports(len(names)), strict=True)) | {
        "ip": HOST,
        "ip.bind": HOST,
        "dir": folder,
        "s3": "true",
        "s3.config": folder / "s3.json",
        "s3.port.iceberg": 0,
        "s3.localSocket": "s3.sock",
        "filer.localSocket": "filer.sock",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 32,
        "volume.minFreeSpace": 0,
    }
    command = [program, "server", *(f"-{name}={value}" for name, value in flags.items())]

    with open(folder / "log", "w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        while process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex((HOST, flags["s3.port"])) == 0:
                    break
            time.sleep(0.05)
        assert process.poll() is None, (folder / "log").read_text()
        s3fs.S3FileSystem(**options_for("s3", flags["s3.port"])).mkdir(BUCKET)
        yield flags["s3.port"]
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def gcs_emulator():
    pytest.importorskip("gcsfs")
    emulator = pytest.importorskip("gcp_storage_emulator.server")
    (port,) = _free_ports(1)
    with emulator.create_server(HOST, port, in_memory=True, default_bucket=BUCKET):
        yield port


@contextlib.contextmanager
def proxied_folder(scheme, port):
    with Proxy(port) as proxy:
        root = f"http://{HOST}:{proxy.port}" if scheme == "http" else f"{scheme}://{BUCKET}"
        yield Folder(f"{root}/{uuid.uuid4().hex}", options_for(scheme, proxy.port), proxy)
