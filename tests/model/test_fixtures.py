"""Model files of every kind, saved by earlier releases, give what they gave then.

They were fitted to the example penguins. Never save them again: add a folder for a new version.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from support import close

import riskfit
from riskfit.model.storage.schema import VERSION

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*/*.json")), ids=lambda path: path.stem)
def test_an_old_file_opens_whole(path):
    record = json.loads(path.parent.with_suffix(".json").read_text())
    model = riskfit.load(path)
    ends = model.predict_interval(record["rows"], 0.9).drop("flag")
    found = {"glance": model.glance().row(0), "se": model.se, **ends.to_dict()}
    for name, expected in record["models"][path.stem].items():
        values = np.array(list(found[name]), dtype=float)
        close(np.where(np.isfinite(values), values, np.nan), expected, 1e-10)
    assert list(model.notes) == json.loads(path.read_text(encoding="utf-8"))["notes"]
    assert "Rows used" in str(model)


def test_every_earlier_version_has_fixtures():
    assert all((FIXTURES / f"version-{earlier}").is_dir() for earlier in range(1, VERSION))
