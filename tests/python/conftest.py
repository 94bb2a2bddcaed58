"""Fixtures for all the Python tests.

NOVATORCH_TEST_DEVICES, such as "cpu" or "cuda", narrows the devices that the tests run on.
"""

import os

import pytest

import novatorch

PRESENT = ["cpu", *(["cuda"] if novatorch.cuda.is_available() else [])]
DEVICES = os.environ.get("NOVATORCH_TEST_DEVICES", "").replace(",", " ").split() or PRESENT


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


@pytest.fixture(scope="session")
def torch():
    """PyTorch, the reference. Without it the test is skipped."""
    module = pytest.importorskip("torch")
    module.set_num_threads(1)
    return module
