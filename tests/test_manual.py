"""The manual's examples run, print what it says, and its links lead somewhere."""

import contextlib
import io
import re
import shlex
import shutil
import sys

import matplotlib
import pytest
import sklearn.ensemble  # noqa: F401 (Loads OpenMP, so that it can be limited.)
from support import ROOT
from threadpoolctl import threadpool_limits

from riskfit import cli

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)


def run_commands(script, monkeypatch):
    """Those of riskfit itself, apart from the audit. An experiment draws only a few samples."""
    for line in script.splitlines():
        if line.startswith("riskfit ") and "--audit" not in line:
            words = shlex.split(line, comments=True)
            few = ["--replicates", "3"] if words[1] == "lab" and words[2:] else []
            monkeypatch.setattr(sys, "argv", words + few)
            with pytest.raises(SystemExit) as stop:
                cli.main()
            assert not stop.value.code, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code, expected in EXAMPLE.findall(page.read_text(encoding="utf-8")):
        # On a busy machine, boosted trees' threads spend minutes waiting for one another.
        with contextlib.redirect_stdout(io.StringIO()) as printed, threadpool_limits(1, "openmp"):
            if language == "python":
                exec(code, names)
            else:
                run_commands(code, monkeypatch)
        assert not expected or printed.getvalue() == expected


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(
        r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", t.lower().replace(" ", "-")) for t in titles]
