"""Each workaround is needed, and its test would notice if it went."""

import pytest
from helpers import needs_vulkan
from workarounds import WORKAROUNDS

from knok_lab.hardware import processor
from knok_lab.process import Worker, WorkerFailure

pytestmark = pytest.mark.skipif(
    bool(processor.obstacle("x86_64", ["avx2"])), reason="the faults were found with AVX2"
)


@pytest.fixture(scope="module")
def worker():
    yield (started := Worker("workarounds"))
    started.stop()


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[needs_vulkan] if "vulkan" in row else [])
        for name, row in WORKAROUNDS.items()
    ],
)
def test_it_fails_when_it_is_switched_off(worker, name):
    try:
        complaint = worker.call("complaint_without", name)
    except WorkerFailure as failure:
        assert (failure.exit_code or 0) < 0, failure.log  # only a signal counts
    else:
        print(complaint)
        assert complaint and "a fault in knok-lab" not in complaint
