"""Model files of every kind, saved by this and earlier releases, give what they gave then.

They were fitted to the example penguins. Never save them again: add a folder for a new version.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from support import close

import riskfit
from riskfit.model.storage.file import checksum, parse
from riskfit.model.storage.schema import VERSION

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("*/*.json")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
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


def test_an_old_file_saved_again_is_the_same_model(tmp_path):
    for path in FIXTURES.glob("*/*.json"):
        rows = json.loads(path.parent.with_suffix(".json").read_text())["rows"]
        old = riskfit.load(path)
        old.save(tmp_path / "new.json")
        new = riskfit.load(tmp_path / "new.json")
        assert str(new) == str(old)
        assert new.predict_interval(rows).equals(old.predict_interval(rows))


@pytest.mark.parametrize(
    "change",
    [
        lambda file: file["learned"][0].__setitem__(0, file["learned"][0][0] + 100),
        lambda file: next(filter(None, file["levels"]))["counts"].__setitem__(0, 7),
        lambda file: file["inputs"].update(weighs=file["inputs"].pop("weights")),
        lambda file: file["risk"].update(n=933),
        lambda file: file.update(version=2),
    ],
)
def test_an_old_file_that_contradicts_itself_is_refused(change, tmp_path):
    file = json.loads((FIXTURES / "version-1" / "transforms.json").read_text(encoding="utf-8"))
    change(file)
    (tmp_path / "old.json").write_text(json.dumps(file))
    with pytest.raises(riskfit.RiskfitError, match="not a usable"):
        riskfit.load(tmp_path / "old.json")


def test_the_errors_of_pools_that_a_flexible_fit_lacks_are_refused(tmp_path):
    file = parse((FIXTURES / "version-3" / "flexible.json").read_bytes())
    array = file["combination"]
    file["mean_errors"]["effects"] = {"centre": array, "overall": array, "levels": []}
    (tmp_path / "m.json").write_text(json.dumps(file | {"checksum": checksum(file)}))
    with pytest.raises(riskfit.RiskfitError, match="mean_errors"):
        riskfit.load(tmp_path / "m.json")


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_every_version_has_fixtures(version):
    assert (FIXTURES / f"version-{version}").is_dir()


def test_as_date_in_a_file_of_version_2_keeps_the_time_of_day(tmp_path):
    rows = {"t": [0, 1, 2, 3, 4], "y": [0, 2, 4, 6, 8]}
    riskfit.fit('y ~ I(as.Date(t) - as.Date("1970-01-02"))', rows).save(path := tmp_path / "m.json")
    close(riskfit.load(path).predict({"t": [1.5]}), [2], 1e-9)
    file = parse(path.read_bytes()) | {"version": 2.0}
    del file["averages_responses"]
    path.write_text(json.dumps(file | {"checksum": checksum(file)}))
    riskfit.load(path).save(path)
    close(riskfit.load(path).predict({"t": [1.5]}), [3], 1e-9)


def test_a_file_of_version_2_reads_the_offsets_of_a_lag_as_utc(tmp_path):
    times = [f"2024-03-01T{hour:02}:00:00-06:00" for hour in range(12)]
    rows = {"t": times, "y": np.arange(12.0) - 1}
    riskfit.fit("y ~ hour(lag(t))", rows, time="t").save(path := tmp_path / "m.json")
    close(riskfit.load(path).predict(rows)[1:], rows["y"][1:], 1e-9)
    file = parse(path.read_bytes()) | {"version": 2.0}
    del file["averages_responses"], file["zones"]
    path.write_text(json.dumps(file | {"checksum": checksum(file)}))
    close(riskfit.load(path).predict(rows)[1:], rows["y"][1:] + 6, 1e-9)


def test_absorbed_text_of_version_2_is_known_as_it_was_written(tmp_path):
    """Its keys hash dates, times and truth values in spellings that are no longer their labels."""
    folder = FIXTURES.with_name("written")
    record, old = (
        json.loads((folder / "record.json").read_text()),
        riskfit.load(folder / "model.json"),
    )
    old.save(tmp_path / "new.json")
    for model in (old, riskfit.load(tmp_path / "new.json")):
        close(model.predict(record["rows"], unseen="error"), record["predictions"])
        assert model.effects("t:b")["level"].to_list() == record["levels"]


def test_absorbed_levels_of_version_2_are_compared_with_those_of_a_new_fit():
    folder = FIXTURES.with_name("written")
    rows, old = (
        json.loads((folder / "record.json").read_text())["rows"],
        riskfit.load(folder / "model.json"),
    )
    rows = {name: values * 4 for name, values in rows.items()}
    rows["y"], rows["x"] = np.random.default_rng(0).normal(size=(2, len(rows["t"])))
    models = {"old": old, "new": riskfit.fit(old.formula, rows)}
    for name, risk in riskfit.compare(models, rows, refit=False).select("model", "risk").rows():
        close(risk, np.mean((rows["y"] - models[name].predict(rows)) ** 2))


def test_absorbed_levels_of_version_2_are_reported(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(2, 60))
    rows, path = {"x": x, "y": y, "g": list("abc") * 20}, tmp_path / "m.json"
    riskfit.fit("y ~ x | g", rows).save(path)
    file = parse(path.read_bytes()) | {"version": 2.0, "pooled": None}
    path.write_text(json.dumps(file | {"checksum": checksum(file)}))
    riskfit.load(path).report(rows, tmp_path / "report.html")
    assert "<img" in (tmp_path / "report.html").read_text(encoding="utf-8")
