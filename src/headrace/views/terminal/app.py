"""The screen of `headrace top`: its widgets, its keys, and what it does with news."""

import time
from typing import ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.message import Message
from textual.widgets import Footer, Static

from headrace.client.instance import Instance
from headrace.views.gather.detail import Detail
from headrace.views.gather.overview import VIEWS, Snapshot
from headrace.views.ids import with_ids_shown
from headrace.views.terminal import panels
from headrace.views.terminal.feed import Feed, News, Trouble
from headrace.views.terminal.jobs import JobTable

_PATIENCE_SECONDS = 3


class Arrived(Message):
    def __init__(self, news: News) -> None:
        super().__init__()
        self.news = news


class Top(App[None]):
    CSS_PATH = "app.tcss"
    AUTO_FOCUS = "#jobs"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q", "quit", "Quit"),
        Binding("ctrl+c", "quit", show=False, priority=True),
        Binding("j", "move(1)", "Job", key_display="↑↓"),
        Binding("k", "move(-1)", show=False),
        Binding("v", "next_view", "View"),
        Binding("u", "switch_users", "Users"),
        Binding("d", "enlarge", "Details"),
        Binding("p", "focus_next", "Pane"),
    ]

    def __init__(self, instance: Instance, interval_seconds: float = 1.0) -> None:
        super().__init__()
        self.feed = Feed(instance, interval_seconds, lambda news: self.post_message(Arrived(news)))
        self._table = JobTable()
        self._snapshot: Snapshot | None = None
        self._detail: Detail | None = None
        names = ("headline", "trouble", "resources", "dags", "why", "events", "output")
        self._panels = {name: Static(id=name, markup=False) for name in names}

    def compose(self) -> ComposeResult:
        panel = self._panels
        yield panel["headline"]
        yield panel["trouble"]
        yield Horizontal(panel["resources"], panel["dags"], id="overview")
        yield self._table
        yield panel["why"]
        with Horizontal(id="details"):
            for name in ("events", "output"):
                pane = VerticalScroll(panel[name], id=f"{name}-pane")
                pane.border_title = name.capitalize()
                yield pane
        yield Footer()

    def on_mount(self) -> None:
        self._panels["dags"].border_title = "DAGs"
        self._panels["trouble"].display = False
        self.set_interval(1, self._notice_silence)
        self.feed.start()

    def on_unmount(self) -> None:
        self.feed.stop()

    def on_arrived(self, message: Arrived) -> None:
        news = message.news
        if isinstance(news, Trouble):
            self._complain(f"{news.message}; trying again")
        elif isinstance(news, Detail):
            if news.id == self._table.selected:
                self._show_detail(news)
        elif news.query == self.feed.query:
            self._panels["trouble"].display = False
            self._snapshot = news
            self._show_snapshot()

    def on_resize(self) -> None:
        self.call_after_refresh(self._show_snapshot)

    def on_data_table_row_highlighted(self) -> None:
        self._follow_cursor()

    def action_move(self, rows: int) -> None:
        self._table.move_cursor(row=max(0, self._table.cursor_row + rows))

    def action_next_view(self) -> None:
        views, query = list(VIEWS), self.feed.query
        self.feed.ask(query._replace(view=views[(views.index(query.view) + 1) % len(views)]))

    def action_switch_users(self) -> None:
        self.feed.ask(self.feed.query._replace(everyone=not self.feed.query.everyone))

    def action_enlarge(self) -> None:
        self.screen.toggle_class("enlarged")
        self.call_after_refresh(self._show_snapshot)

    def _show_snapshot(self) -> None:
        if (snapshot := self._snapshot) is None:
            return
        resources, dags = self._panels["resources"], self._panels["dags"]
        dags.display = bool(snapshot.dags)
        width = self.size.width // (2 if snapshot.dags else 1) - 4
        self._panels["headline"].update(panels.headline(snapshot))
        resources.border_title = panels.resources_title(snapshot)
        texts = (
            panels.resources(snapshot.uptime["agents"], width),
            panels.dags(snapshot.dags, width),
        )
        for panel, text in zip((resources, dags), texts, strict=True):
            panel.update(text)
            panel.styles.height = 3 + max(text.plain.count("\n") for text in texts)
        view, everyone = snapshot.query
        whose = "Everyone's" if everyone else "My"
        self._table.border_title = f"{whose} jobs: {view}"
        self._table.border_subtitle = (
            f"{len(snapshot.jobs)} shown{'; there are more' * snapshot.has_more}"
        )
        self._table.show(snapshot.jobs, with_users=everyone)
        self._follow_cursor()

    def _follow_cursor(self) -> None:
        selected = self._table.selected
        if selected != self.feed.selected:
            self.feed.select(selected)
        if selected is None:
            self._detail = None
            self._panels["why"].update(Text("No jobs here.", panels.FAINT))
            self._panels["events"].update()
            self._panels["output"].update()

    def _show_detail(self, detail: Detail) -> None:
        before, self._detail = self._detail, detail
        if detail == before:
            return
        self._panels["why"].update(panels.safe(with_ids_shown(detail.why)))
        texts = {"events": panels.events(detail.events), "output": panels.output(detail.output)}
        for name, text in texts.items():
            pane = self.query_one(f"#{name}-pane")
            following = before is None or before.id != detail.id or pane.is_vertical_scroll_end
            self._panels[name].update(text)
            if following:
                pane.scroll_end(animate=False)

    def _notice_silence(self) -> None:
        since = self.feed.asking_since
        if since is not None and (seconds := time.monotonic() - since) > _PATIENCE_SECONDS:
            self._complain(f"the manager has not answered for {seconds:.0f}s")

    def _complain(self, message: str) -> None:
        self._panels["trouble"].update(panels.safe(message))
        self._panels["trouble"].display = True
