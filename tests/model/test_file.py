"""A saved model is the model, and any other bytes are refused."""

import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import sample

import riskfit
from riskfit.model.storage.file import checksum, parse

TABLE = sample(levels=12)
FORMULA = "I(y + 9) ~ poly(x, 2) * h + g + ns(z, df=2) + I(2 * z)"


def everything(model):
    kinds = ["empirical", "gaussian", "mean"] if model.estimate.is_least_squares else ["empirical"]
    tables = [model.tidy(), model.glance(), model.augment(TABLE)]
    tables += [model.predict_interval(TABLE, kind=kind) for kind in kinds]
    arrays = [model.predict(TABLE), model.vcov, np.array(model.evaluate(TABLE).interval())]
    return [str(model), *(t.write_json() for t in tables), *(a.tobytes() for a in arrays)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.json"
    riskfit.fit(FORMULA.replace("I(y + 9)", "log(y + 9)"), TABLE, weights="w", cluster="c").save(
        path
    )
    return path.read_bytes(), path


@pytest.mark.parametrize(
    "options", [{"encoding": None}, {"weights": "w", "vcov": "HC1"}, {"cluster": "c"}]
)
def test_a_loaded_or_unpickled_model_is_the_same_bit_for_bit(options, tmp_path):
    model = riskfit.fit(FORMULA, TABLE, **options)
    model.save(tmp_path / "model.json")
    assert everything(riskfit.load(tmp_path / "model.json")) == everything(model)
    assert everything(pickle.loads(pickle.dumps(model))) == everything(model)


def test_a_float64_model_of_arrays_loads(tmp_path):
    X = np.random.default_rng(0).normal(size=(100_000, 9))
    model = riskfit.fit_arrays(X[:, 1:], X[:, 0])
    model.save(tmp_path / "model.json")
    loaded = riskfit.load(tmp_path / "model.json")
    assert loaded.predict_interval(X[:, 1:], kind="mean").equals(
        model.predict_interval(X[:, 1:], kind="mean")
    )
    assert (tmp_path / "model.json").stat().st_size < 500_000


def test_the_file_is_strict_json(saved):
    assert json.loads(saved[0], parse_constant=pytest.fail)["version"] == 3


def test_a_model_cannot_be_changed():
    model = riskfit.fit("y ~ x", TABLE)
    with pytest.raises(ValueError, match="read-only"):
        model.coef[0] = 0
    with pytest.raises(AttributeError):
        model.notes = ()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda file: file.update(version=99), "newer riskfit"),
        (lambda file: file["coefficients"].reverse(), "coefficients"),
        (lambda file: file["combination"].update(crc32=1), "checksum"),
        (lambda file: file.update(formula="y ~ __import__('os')"), "not a function"),
        (lambda file: file.pop("bands"), "bands"),
    ],
)
def test_a_changed_file_is_refused(saved, change, words):
    file = json.loads(saved[0])
    change(file)
    saved[1].write_text(json.dumps(file))
    with pytest.raises(riskfit.RiskfitError, match=words):
        riskfit.load(saved[1])


def test_a_change_to_any_value_is_refused(saved):
    for *parents, last in list(places(json.loads(saved[0])))[1:]:
        holder = file = json.loads(saved[0])
        for key in parents:
            holder = holder[key]
        value = holder[last]
        if isinstance(value, int | float | str):
            holder[last] = value + "1" if isinstance(value, str) else value * 1.01 + 1
            saved[1].write_text(json.dumps(file))
            with pytest.raises(riskfit.RiskfitError, match="not a usable"):
                riskfit.load(saved[1])


def test_a_file_laid_out_anew_still_opens(saved):
    whole = json.loads(saved[0], parse_float=lambda s: int(s[:-2]) if s[-2:] == ".0" else float(s))
    text = json.dumps(whole, indent=4, sort_keys=True).replace("\n", "\r\n")
    saved[1].write_bytes(text.encode("utf-8-sig"))
    assert riskfit.load(saved[1]).coef[0] == whole["coefficients"][0]


def test_what_is_not_a_model_file(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(3 << 30)
    (tmp_path / "deep.json").write_text('{"a":' * 100_000)
    for name, words in [
        ("huge.json", "2 GiB"),
        ("deep.json", "not a usable"),
        ("no", "No such"),
        ("", "Cannot read"),
    ]:
        with pytest.raises(riskfit.RiskfitError, match=words):
            riskfit.load(tmp_path / name)


def loads_or_is_refused(path, content):
    path.write_bytes(content)
    try:
        model = riskfit.load(path)
        with np.errstate(all="ignore"):
            assert "Rows used" in str(model)
            assert len(model.predict_interval(TABLE, scale="response")) == len(TABLE)
            everything(model)
    except riskfit.RiskfitError as refusal:
        assert str(refusal)


def places(value, path=()):
    yield path
    items = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value[:3])
        if isinstance(value, list)
        else ()
    )
    for key, item in items:
        yield from places(item, (*path, key))


VALUES = [
    None,
    True,
    -1,
    0,
    1,
    10**30,
    1e308,
    5e-324,
    "nan",
    "inf",
    "-inf",
    "x",
    "\x1b",
    [],
    {},
    [0, 0],
]


@settings(max_examples=600)
@given(st.data())
def test_any_field_may_hold_anything(saved, data):
    file, other = json.loads(saved[0]), json.loads(saved[0])
    *parents, last = data.draw(st.sampled_from(list(places(file))[1:]))
    holder = file
    for key in parents:
        holder = holder[key]
    holder[last] = data.draw(
        st.sampled_from([*VALUES, other["combination"], other["bands"]["cells"]])
    )
    file["checksum"] = checksum(parse(json.dumps(file)))
    loads_or_is_refused(saved[1], json.dumps(file).encode())


@settings(max_examples=300)
@given(st.floats(0, 1), st.integers(0, 10**6), st.binary(max_size=20))
def test_any_bytes(saved, place, length, content):
    start = int(place * len(saved[0]))
    loads_or_is_refused(saved[1], saved[0][:start] + content + saved[0][start + length :])
