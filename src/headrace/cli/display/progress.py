"""A progress bar on standard error. Off a terminal, only its last state is printed."""

from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn


class ProgressBar:
    def __init__(self, title: str, total: int, show_rate: bool = False) -> None:
        self._console = Console(stderr=True)
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("[red]{task.fields[failures]}"),
            TextColumn("{task.fields[rate]}"),
            TimeElapsedColumn(),
            console=self._console,
            refresh_per_second=5,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._progress.add_task(title, total=total, failures="", rate="")
        self._show_rate = show_rate
        self._done = self._failed = 0

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._progress.stop()

    def set_total(self, total: int) -> None:
        self._progress.update(self._task, total=total)

    def advance(self, count: int, failed: bool = False) -> None:
        self.show(self._done + count, self._failed + count * failed)

    def show(self, done: int, failed: int) -> None:
        self._done, self._failed = done, failed
        elapsed = self._show_rate and self._progress.tasks[0].elapsed
        self._progress.update(
            self._task,
            completed=done,
            failures=f"{failed} failed" if failed else "",
            rate=f"{done / elapsed:.1f} jobs/s" if elapsed else "",
        )

    def clear_line(self) -> None:
        """Wipes the bar's line for other output. The next refresh draws it again below."""
        if self._console.is_terminal:
            self._console.file.write("\r\x1b[K")
            self._console.file.flush()
