"""The job list, whose cursor stays with its job while the rows move."""

from rich.text import Text
from textual.coordinate import Coordinate
from textual.widgets import DataTable

from headrace.formats.jobid import JobID
from headrace.model.job.info import JobInfo
from headrace.system.users import username
from headrace.views.fields import runtime
from headrace.views.ids import shown, with_ids_shown
from headrace.views.status import status_of, summary_of
from headrace.views.terminal.panels import COLOURS, FAINT, clock, safe

_WIDTHS = {"JOB": 11, "USER": 8, "NAME": 18, "STATUS": 9, "CORES": 5, "TIME": 7, "INFO": 8}


class JobTable(DataTable[Text]):
    def __init__(self) -> None:
        super().__init__(id="jobs", cursor_type="row", cursor_foreground_priority="renderable")
        self.jobs: list[JobInfo] = []
        self._column_widths: dict[str, int] = {}

    @property
    def selected(self) -> JobID | None:
        return self.jobs[self.cursor_row].id if self.cursor_row < len(self.jobs) else None

    def show(self, jobs: list[JobInfo], *, with_users: bool) -> None:
        ids, row, selected = [job.id for job in jobs], self.cursor_row, self.selected
        widths = {name: n for name, n in _WIDTHS.items() if with_users or name != "USER"}
        spare = self.size.width - 1 - sum(width + 2 for width in widths.values())
        widths["NAME"] += min(22, max(0, spare) // 4)
        widths["INFO"] += max(0, spare - widths["NAME"] + _WIDTHS["NAME"])
        if widths != self._column_widths:
            self._column_widths = widths
            self.clear(columns=True)
            for name, width in widths.items():
                label = name.rjust(width) if name in ("CORES", "TIME") else name
                self.add_column(label, width=width, key=name)
        self.jobs = jobs
        self._fill([_cells(job, widths) for job in jobs])
        target = ids.index(selected) if selected is not None and selected in ids else row
        self.move_cursor(row=target, scroll=target != row)

    def _fill(self, rows: list[list[Text]]) -> None:
        """Changes cells in place, since clearing the table would lose how far it is scrolled."""
        while self.row_count > len(rows):
            self.remove_row(str(self.row_count - 1))
        for row, cells in enumerate(rows):
            if row == self.row_count:
                self.add_row(*cells, key=str(row))
                continue
            for column, (old, new) in enumerate(zip(self.get_row(str(row)), cells, strict=True)):
                if (old.plain, old.style) != (new.plain, new.style):
                    self.update_cell_at(Coordinate(row, column), new)


def _cells(job: JobInfo, widths: dict[str, int]) -> list[Text]:
    status = status_of(job)
    ran = status != "pending" and runtime(job)
    cells = {
        "JOB": (shown(job.id), FAINT),
        "USER": (username(job.userid), ""),
        "NAME": (job.name, ""),
        "STATUS": (status.replace("_", "-"), COLOURS[status]),
        "CORES": (f"{job.ncores or '-':>5}", ""),
        "TIME": (f"{clock(ran) if ran else '-':>7}", ""),
        "INFO": (with_ids_shown(summary_of(job)), FAINT),
    }
    return [safe(*cells[name], width) for name, width in widths.items()]
