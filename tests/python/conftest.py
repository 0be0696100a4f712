import os
import pathlib
import uuid

import hypothesis
import pytest

import stores

os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("NO_GCE_CHECK", "true")  # TensorFlow would look for a metadata server.

# HEADRACE_TEST_EXAMPLES=2000 searches further, and at random.
_examples = os.environ.get("HEADRACE_TEST_EXAMPLES")
hypothesis.settings.register_profile(
    "headrace",
    max_examples=int(_examples or 60),
    derandomize=_examples is None,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("headrace")


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    os.environ["HEADRACE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared_data():
    """A folder of real files that are not part of the project."""
    beside_checkout = pathlib.Path(__file__).parents[3] / "shared" / "data"
    folder = pathlib.Path(os.environ.get("HEADRACE_TEST_DATA", beside_checkout))
    if not folder.is_dir():
        pytest.skip("HEADRACE_TEST_DATA names no folder of real files")
    return folder


@pytest.fixture(scope="session")  # A new server takes many seconds over its first write.
def s3_port(tmp_path_factory):
    with stores.seaweed(tmp_path_factory.mktemp("s3")) as port:
        yield port


@pytest.fixture(scope="module")
def gs_port():
    with stores.gcs_emulator() as port:
        yield port


@pytest.fixture(scope="module")
def http_port(tmp_path_factory):
    with stores.web_server(tmp_path_factory.mktemp("web")) as server:
        yield server.port


@pytest.fixture(params=["http", "s3", "gs", "memory"])
def store(request):
    """An empty remote folder of each kind."""
    if request.param == "memory":
        yield stores.Folder(f"memory://{uuid.uuid4().hex}", {})
        return
    port = request.getfixturevalue(f"{request.param}_port")
    with stores.proxied_folder(request.param, port) as remote:
        yield remote
