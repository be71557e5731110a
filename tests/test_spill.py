import errno
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from riskfit.errors import RiskfitError
from riskfit.spill import Spill, Store


def test_stores_share_one_budget_and_one_nameless_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    records = [(i, np.arange(1000.0) + i, np.arange(8)[::2], np.empty((0, 3))) for i in range(40)]
    with Spill(30_000) as spill:
        stores = [Store(spill) for _ in range(4)]
        for i, record in enumerate(records):
            stores[i % 4].append(record)
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(list, stores * 5))
        assert list(tmp_path.iterdir()) == []
    for i, store in enumerate(found):
        np.testing.assert_equal(store, records[i % 4 :: 4])
    assert sum(record is records[record[0]] for store in found[:4] for record in store) == 3


def test_a_full_disk(monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    with pytest.raises(RiskfitError, match=r"No space left on device.*TMPDIR"):
        Store(Spill(0)).append(np.ones(3))
