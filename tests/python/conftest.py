"""Fixtures for all the Python tests.

NOVATORCH_TEST_DEVICES, such as "cpu" or "cuda", narrows the devices that the tests run on.
"""

import os
import signal
import sys
import time

import pytest

import novatorch
from novatorch._core._files import try_lock

PRESENT = ["cpu", *(["cuda"] if novatorch.cuda.is_available() else [])]
DEVICES = os.environ.get("NOVATORCH_TEST_DEVICES", "").replace(",", " ").split() or PRESENT


def pytest_configure():
    """A background job ignores SIGINT, and so would the children that tests interrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="skip what needs PyTorch or the stand-in GPU"
    )


@pytest.hookimpl(tryfirst=True)  # before `-m` looks at the marks
def pytest_collection_modifyitems(config, items):
    for item in filter(uses_standin, items):
        item.add_marker("standin")
    if config.getoption("--quick"):
        items[:] = [item for item in items if not needs_references(item)]


def pytest_runtest_setup(item):
    if sys.platform == "win32" and (mark := item.get_closest_marker("posix")):
        pytest.skip(f"Windows lacks {mark.args[0]}")


def uses_standin(item):
    return any(
        getattr(value, "__module__", None) == "standin" for value in vars(item.module).values()
    )


def needs_references(item):
    return "torch" in item.fixturenames or item.get_closest_marker("standin")


@pytest.fixture(params=DEVICES)
def device(request):
    """Each device under test, by name."""
    return request.param


@pytest.fixture
def gpu():
    """The name of the GPU, for a test that means nothing elsewhere."""
    if "cuda" not in DEVICES:
        pytest.skip("needs a GPU")
    return "cuda"


@pytest.fixture
def most_of_the_gpu(gpu):
    """Tests that take much of the GPU's memory run one at a time, also under pytest-xdist."""
    with open(__file__, "rb") as file:
        while not try_lock(file.fileno()):
            time.sleep(0.1)
        yield


@pytest.fixture(autouse=True)
def fresh_plans():
    """What `compile` plans depends on the lists that it has met before."""
    novatorch.compiler.reset()


@pytest.fixture(scope="session")
def torch():
    """PyTorch, the reference. Without it the test is skipped."""
    module = pytest.importorskip("torch")
    module.set_num_threads(1)
    return module


@pytest.fixture(autouse=True, scope="session")
def runs_folder(tmp_path_factory):
    """Keeps the logs of test runs out of the user's dashboard."""
    os.environ["NOVATORCH_RUNS_DIR"] = str(tmp_path_factory.mktemp("runs"))


@pytest.fixture(params=["novatorch", "torch"])
def fw(request):
    """Each framework in turn."""
    return novatorch if request.param == "novatorch" else request.getfixturevalue("torch")
