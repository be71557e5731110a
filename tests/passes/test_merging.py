"""Every summary that merges gives, from many batches, what it gives from one."""

import ast
from importlib import import_module

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from support import ROOT, close, figures, sample

import riskfit
from riskfit.covariance import clusters


def merging_classes():
    """Every class in the source that has a `merge`."""
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            names = [getattr(item, "name", "") for item in getattr(node, "body", [])]
            if isinstance(node, ast.ClassDef) and "merge" in names:
                module = ".".join(path.relative_to(ROOT / "src").with_suffix("").parts)
                yield getattr(import_module(module), node.name)


def everything(data):
    """The numbers of a few whole jobs, which between them use every summary."""
    found = []
    for options in [
        {"cluster": "c"},
        {"loss": "exponential:2"},
        {"loss": "huber:1", "penalty": "ridge:0.1"},
        {"loss": "quantile:0.7"},
        {},
    ]:
        model = riskfit.fit("y ~ scale(x) + g", data, weights="w", **options)
        found += [figures(model), model.predict_interval(data)["upper"]]
    for formula, options in [("y ~ x | c + g", {}), ("y ~ x + g", {"flexible": True})]:
        found.append(riskfit.fit(formula, data, **options).predict(data))
    found += [model.evaluate(data).interval(), model.importance(data)["spread"]]
    checked = model.check(data)
    found += [checked.scores["estimate"], checked.segments["risk"], checked.drift["missing"]]
    for kind in ("residuals", "quantiles"):
        axes = model.plot(data, kind, ax=Figure().subplots())
        found += [np.sort(points.get_offsets(), axis=None) for points in axes.collections]
        found += [line.get_xydata().ravel() for line in axes.lines]
    return np.concatenate(found)


def test_merged_equals_sequential(monkeypatch):
    table = sample(600).with_columns(pl.when(pl.col("z") < 2).then("x"))
    sequential, used = everything(table), set()
    for owner in (owners := list(merging_classes())):

        def merge(self, other, owner=owner, original=owner.merge):
            used.add(owner)
            return original(self, other)

        monkeypatch.setattr(owner, "merge", merge)
    monkeypatch.setattr(clusters, "chunk_rows", lambda _: 100)
    close(everything(lambda: table.iter_slices(170)), sequential, 1e-7, 1e-10)
    assert used == set(owners)
