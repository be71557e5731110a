import gc
import os

# Idle BLAS and OpenMP threads would spin, on the core that the other half of the tests needs.
os.environ |= {"OPENBLAS_THREAD_TIMEOUT": "4", "OMP_WAIT_POLICY": "passive"}

import pytest
from hypothesis import HealthCheck, settings

from riskfit import _native
from riskfit.passes import block

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """The collector need not search the tests and their libraries again and again."""
    gc.freeze()


@pytest.fixture(params=_native.builds())
def build(request):
    """Each build of the kernels that this processor can run."""
    _native.use(request.param)
    yield request.param
    _native.use(_native.builds()[0])


@pytest.fixture
def block_rows(monkeypatch):
    """A function that sets how many rows a block has."""
    return lambda rows: monkeypatch.setattr(block.Layout, "block_rows", rows)
