"""A progress bar for work that takes a while, on a terminal or in a notebook."""

import sys
from collections.abc import Iterator, Sequence
from threading import Lock, Timer
from typing import Any, ClassVar, TypeVar

Item = TypeVar("Item")

PATIENCE = 1.0
_SCREEN = Lock()


class Progress:
    """Silent for the first second. Its clock then runs, whatever the work is doing, until `close`.

    `stage` goes before what is being done, while that is part of a longer task.
    """

    # Two bars would write over one another, so a long job within another uses that one's.
    _bar: ClassVar[Any] = None

    def __init__(self) -> None:
        self.stage = ""
        self._is_due = self._has_screen = False
        self._latest: dict[str, Any] = {"description": "Reading", "total": None}
        self._timer = None
        if Progress._bar or "ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty()):
            self._timer = Timer(PATIENCE, self._open)
            self._timer.daemon = True
            self._timer.start()

    def _open(self) -> None:
        from rich import console, progress

        self._is_due, self._has_screen = True, _SCREEN.acquire(blocking=False)
        if not self._has_screen:
            return
        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        bar.add_task(**self._latest)
        Progress._bar = bar
        bar.start()

    def show(self, doing: str, done: float, total: float | None) -> None:
        # Rich stops the clock of a task that is complete, and more work may follow this.
        total = total and max(total, done * 1.001)
        self._latest = {"description": self.stage + doing, "completed": done, "total": total}
        if self._is_due and (bar := Progress._bar):
            bar.update(0, **self._latest)

    def over(self, doing: str, items: Sequence[Item]) -> Iterator[Item]:
        """The items, counted as they are taken."""
        for done, item in enumerate(items):
            self.show(doing, done, len(items))
            yield item

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer.join()
        if self._has_screen:
            Progress._bar.stop()
            Progress._bar, self._has_screen = None, False
            _SCREEN.release()
