"""Three databases, each as a function that runs a query on a frame loaded as a table."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing
from datetime import date
from pathlib import Path

import duckdb
import polars as pl
import psycopg
import pytest

TYPES = {pl.Float64: "float8", pl.Int64: "bigint", pl.Boolean: "boolean", pl.Date: "date"}


@pytest.fixture(scope="session")
def postgres():
    """A server of the tests' own, which listens only on a socket in its temporary folder."""
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    if not found[0]:
        pytest.skip("PostgreSQL's server is not installed")
    programs = Path(found[0]).resolve().parent
    # Not under pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        # PGHOSTADDR and the like would lead to another server.
        for name in [name for name in os.environ if name.startswith("PG")]:
            patch.delenv(name)
        owner = {"cwd": folder}
        if os.geteuid() == 0:
            shutil.chown(folder, owner.setdefault("user", "nobody"))
        options = ["-U", "tests", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([programs / "initdb", "-D", "data", *options], check=True, **owner)
        options = ["-k", folder, "-c", "listen_addresses=", "-c", "fsync=off", "-c", "jit=off"]
        server = subprocess.Popen([programs / "postgres", "-D", "data", *options], **owner)
        try:
            while subprocess.run([programs / "pg_isready", "-q", "-h", folder], **owner).returncode:
                assert server.poll() is None
                time.sleep(0.05)
            with psycopg.connect(
                host=folder, user="tests", dbname="postgres", autocommit=True
            ) as c:
                yield c
        finally:
            server.terminate()
            server.wait()


def quote(name):
    return '"' + name.replace('"', '""') + '"'


def column_type(kind):
    if kind == pl.Datetime:
        return "timestamptz" if kind.time_zone else "timestamp"
    return TYPES.get(kind, "text")


@pytest.fixture(params=["duckdb", "sqlite", "postgres"])
def database(request):
    """Gives the predictions, with None for NULL, and checks the columns beside them."""
    dialect = request.param

    def load(connection, frame, table):
        if dialect == "duckdb":
            connection.from_arrow(frame.to_arrow()).create_view("loaded")
            connection.execute(f"CREATE TABLE {table} AS FROM loaded")
            return
        columns = ", ".join(f"{quote(x)} {column_type(kind)}" for x, kind in frame.schema.items())
        connection.execute(f"DROP TABLE IF EXISTS {table}")
        connection.execute(f"CREATE TABLE {table} ({columns})")
        if dialect == "sqlite":
            rows = [[str(x) if isinstance(x, date) else x for x in row] for row in frame.rows()]
            connection.executemany(
                f"INSERT INTO {table} VALUES ({','.join('?' * frame.width)})", rows
            )
            return
        with connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for row in frame.rows():
                copy.write_row(row)

    def run(model, frame, table="new", **options):
        def fetch(connection):
            load(connection, frame, quote(table))
            cursor = connection.execute(model.to_sql([table], dialect, **options))
            assert [column[0] for column in cursor.description] == [*frame.columns, "prediction"]
            return [row[-1] for row in cursor.fetchall()]

        if dialect == "postgres":
            return fetch(request.getfixturevalue("postgres"))
        with closing({"duckdb": duckdb, "sqlite": sqlite3}[dialect].connect(":memory:")) as own:
            return fetch(own)

    run.dialect = dialect
    return run
