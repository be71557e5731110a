"""Say what is being done while figures are loaded and drawn."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from riskfit.passes.progress import Progress


@contextmanager
def showing(doing: str) -> Iterator[Progress]:
    """A labelled progress bar, around a block or as a function's decorator."""
    with closing(Progress()) as progress:
        progress.show(doing, 0, None)
        yield progress
