"""Files and a real cluster of processes on loopback give the model that memory gives."""

import os
import signal
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster
from support import close, figures, python, sample
from typer.testing import CliRunner

import riskfit
from riskfit.cli import app
from riskfit.passes import partition

FORMULA = "y ~ scale(x) + count + g + z"
# Dask's watch on itself takes more time than these small tasks do.
QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.memory.monitor-interval": "10s",
    "distributed.diagnostics.computations.nframes": 0,
}


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        dask.config.set(QUIET),
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A level and a decimal first appear in the last rows."""
    folder, table = tmp_path_factory.mktemp("data"), sample(3000, clusters=150)
    last = pl.int_range(3000) >= 2990
    table = table.with_columns(
        count=pl.col("c") % 7 + last * 0.5, g=pl.when(last).then(pl.lit("late")).otherwise("g")
    )
    table = table.with_columns(pl.when(pl.col("w") > 0.25).then("z"))
    for i, part in enumerate(table.iter_slices(1100)):
        part.write_parquet(folder / f"part{i}.parquet")
        part.cast({"count": pl.Int64 if i < 2 else pl.Float64}).write_csv(folder / f"part{i}.csv")
    table.write_csv(folder / "whole.txt")
    return table, folder


@pytest.mark.parametrize("options", [{}, {"weights": "w", "cluster": "c"}])
def test_every_source_gives_the_same_model(client, data, options):
    table, folder = data
    expected = riskfit.fit(FORMULA, table, **options)
    frame = dd.from_pandas(table.to_pandas(), npartitions=3)
    for source in [folder / "whole.txt", folder / "*.csv", folder / "*.parquet", table, frame]:
        for where in (None, client):
            model = riskfit.fit(FORMULA, source, client=where, **options)
            assert (model.terms, model.notes) == (expected.terms, expected.notes)
            close(figures(model), figures(expected), 1e-10)
    close(
        model.evaluate(folder / "*.csv", client=client).interval(), model.evaluate(table).interval()
    )


@pytest.mark.parametrize("formula", ["y ~ x + z | c + g", "y ~ x | c + count:g", "y ~ x + pool(c)"])
def test_eliminated_categories_give_the_same_model_on_workers(client, data, formula, monkeypatch):
    monkeypatch.setattr("riskfit.thresholds.CODED_LEVELS", 50)
    table, folder = data
    expected = riskfit.fit(formula, table, weights="w", cluster="c")
    model = riskfit.fit(formula, folder / "*.parquet", weights="w", cluster="c", client=client)
    assert model.effects("c")["level"].equals(expected.effects("c")["level"])
    close([*model.se, *model.risk.interval()], [*expected.se, *expected.risk.interval()], 1e-9)
    close(model.predict(table.drop_nulls()), expected.predict(table.drop_nulls()), 1e-9)


@pytest.mark.parametrize(
    ("formula", "flexible"), [("y ~ s(x, k=8) + pool(g)", False), ("I(y + x * w) ~ x + w", True)]
)
def test_tuned_terms_give_the_same_model_on_workers(client, data, formula, flexible):
    paths = [data[1] / "part0.parquet", data[1] / "part1.parquet"]
    expected = riskfit.fit(formula, data[0][:2200], flexible=flexible)
    model = riskfit.fit(formula, paths, client=client, flexible=flexible)
    assert model.formula == expected.formula
    close(model.risk.interval(), expected.risk.interval(), 1e-7)
    close(model.predict(data[0]), expected.predict(data[0]), 1e-6, 1e-7)


@pytest.mark.parametrize(
    ("loss", "penalty", "cluster"),
    [
        ("squared", "lasso", None),
        ("squared", "ridge", "c"),
        ("huber", None, "c"),
        ("huber:1", "elastic_net:0.05", "c"),
        ("quantile:0.8", None, None),
        ("quantile:0.8", "lasso:0.02", "c"),
        ("quartic", "ridge:0.1", None),
    ],
)
def test_losses_penalties_and_clusters_combine_on_workers(client, data, loss, penalty, cluster):
    options = {"loss": loss, "penalty": penalty, "cluster": cluster}
    expected = riskfit.fit("y ~ x + g", data[0][:2200], **options)
    paths = [data[1] / "part0.csv", data[1] / "part1.csv"]
    model = riskfit.fit("y ~ x + g", paths, client=client, **options)
    close(figures(model), figures(expected), 1e-6, 1e-9)


def test_workers_parse_each_part_once(client, data, tmp_path):
    def count(partition):
        with Path(tmp_path, "calls").open("a") as calls:
            calls.write("." * (len(partition) == 500))
        return partition

    frame = dd.from_pandas(data[0]["y", "x"].to_pandas(), npartitions=6)
    frame = frame.map_partitions(count, meta=frame._meta)
    riskfit.fit("y ~ scale(x)", frame, loss="huber", client=client)
    # One more reading may find the columns, and Dask may move a part or two.
    assert 6 <= Path(tmp_path, "calls").stat().st_size <= 8


def test_a_gap_is_no_failure_on_a_worker(client, data):
    def failures(dask_worker):
        return sum("error" in event[1:4] for event in dask_worker.state.log)

    before = client.run(failures)
    assert riskfit.fit("y ~ x + z", data[1] / "*.parquet", client=client).dropped
    assert client.run(failures) == before


def test_a_local_cluster_leaves_later_fits_their_threads():
    code = (
        "import distributed, riskfit.threads as t\n"
        "before = t.allowed_threads()\n"
        "if __name__ == '__main__':\n"
        "    options = dict(host='127.0.0.1', dashboard_address=None)\n"
        "    distributed.LocalCluster(n_workers=1, **options).close()\n"
        "    print(before, t.allowed_threads())"
    )
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    before, after = python("-c", code, env=environment).stdout.split()
    assert before == after


def test_clusters_are_shuffled_in_stages(client, data, monkeypatch):
    monkeypatch.setattr(partition, "WORKER_BYTES", 6_000)
    model = riskfit.fit("y ~ x + g", data[1] / "*.parquet", cluster="c", client=client)
    close(figures(model), figures(riskfit.fit("y ~ x + g", data[0], cluster="c")), 1e-10)


def test_compare_on_workers(client, data):
    formulas = ["y ~ x", "y ~ x + z"]
    there = riskfit.compare(formulas, data[1] / "*.parquet", cluster="c", client=client)
    close(there.drop("model"), riskfit.compare(formulas, data[0], cluster="c").drop("model"))


def test_a_workers_refusal_reaches_the_user(client, data):
    with pytest.raises(riskfit.RiskfitError, match=r"undefined .* line \d+ of .*part0.csv"):
        riskfit.fit("y ~ log(x)", data[1] / "*.csv", client=client)


def test_the_command_line_takes_a_scheduler(client, data):
    paths, address = str(data[1] / "*.parquet"), client.scheduler.address
    done = CliRunner().invoke(app, ["fit", paths, "y ~ x", "--scheduler", address])
    assert done.stdout == f"{riskfit.fit('y ~ x', data[0])}\n"


def test_a_stream_that_changes_between_passes_is_refused():
    sizes = iter(range(50, 99))

    def stream():
        x = np.arange(float(next(sizes)))
        yield from [{"x": x, "y": np.sin(x)}] * 3

    with pytest.raises(riskfit.RiskfitError, match="changed between two passes"):
        riskfit.fit("y ~ x", stream)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + count", {"vcov": "HAC:2"}),
        ("y ~ scale(x) + z", {"weights": "w", "horizon": 2}),
        ("y ~ x", {"penalty": "ridge:0.1"}),
    ],
)
def test_rows_in_time(client, data, formula, options):
    table = data[0].with_columns(t=pl.col("c") % 6)
    frame = dd.from_pandas(table.to_pandas(), npartitions=2)
    expected = riskfit.fit(formula, table, time="t", **options)
    model = riskfit.fit(formula, frame, time="t", client=client, **options)
    close(model.se, expected.se)
    close(model.risk.interval(), expected.risk.interval())
    close(model.evaluate(frame, client=client).interval(), expected.evaluate(table).interval())


def test_check_on_workers(client, data):
    table, folder = data
    for rows in (table.head(1500), table):
        model = riskfit.fit("y ~ x + g", rows, cluster="c")
        here = model.check(table, by="g", reference=table)
        there = model.check(folder / "*.parquet", by="g", reference=table, client=client)
        assert there.segments["segment"].to_list() == here.segments["segment"].to_list()
        close(there.segments["risk_high"], here.segments["risk_high"], 1e-8)
        close(there.scores["high"], here.scores["high"], 1e-8)


# Last, since no other test need then wait for a new worker to start.
@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
@pytest.mark.parametrize("call", [3, 5])
def test_a_worker_killed_during_a_pass(client, data, tmp_path, call):
    home = os.getpid()

    def die_once(partition):
        if os.getpid() != home:
            with Path(tmp_path, "calls").open("a") as calls:
                calls.write(".")
                calls.flush()
                if calls.tell() == call:
                    Path(tmp_path, "killed").touch()
                    os.kill(os.getpid(), signal.SIGKILL)
        return partition

    frame = dd.from_pandas(data[0]["y", "x"].to_pandas(), npartitions=6)
    model = riskfit.fit("y ~ x", frame.map_partitions(die_once, meta=frame._meta), client=client)
    assert (tmp_path / "killed").exists()
    close(figures(model), figures(riskfit.fit("y ~ x", data[0])), 1e-10)
