import pytest

from riskfit.tables.formats import records


@pytest.fixture
def save(tmp_path, monkeypatch):
    """Write a file in the working folder, and give its name."""
    monkeypatch.chdir(tmp_path)

    def save(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return save


@pytest.fixture
def tiny_blocks(monkeypatch):
    """Make a few hundred bytes take the route of a huge file."""
    monkeypatch.setattr(records, "BLOCK", 97)


@pytest.fixture(params=["small", "large"])
def either_size(request):
    if request.param == "large":
        request.getfixturevalue("tiny_blocks")
