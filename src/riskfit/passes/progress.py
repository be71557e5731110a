"""A progress bar on standard error, for work that a person is waiting on."""

import sys
from time import monotonic
from typing import Any

PATIENCE = 1.0


class Progress:
    """Silent for the first second, and always unless on a terminal or in a notebook."""

    def __init__(self) -> None:
        self._due = monotonic() + PATIENCE
        self._bar: Any = None
        # Goes before what is being done, while that is part of a longer task.
        self.stage = ""

    def show(self, doing: str, done: float, total: float | None) -> None:
        if monotonic() < self._due:
            return
        if self._bar is None:
            if not ("ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())):
                self._due = float("inf")
                return
            from rich import console, progress

            self._bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeElapsedColumn(),
                console=console.Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            self._bar.add_task(doing, total=None)
            self._bar.start()
        self._bar.update(0, description=self.stage + doing, completed=done, total=total)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None
