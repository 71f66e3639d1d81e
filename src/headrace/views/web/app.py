"""The addresses, and the way from a request to a view and back."""

import os
import time
from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from headrace.client.instance import Instance
from headrace.errors import FormatError, HeadraceError, RefusedError, UnknownJobError
from headrace.views.page import page as report
from headrace.views.web import actions, pages
from headrace.views.web.presence import Presence
from headrace.views.web.rendering import SCRIPTS, render
from headrace.views.web.visit import Done, Page, Visit

View = Callable[[Visit], Page | Done | Response]

# A page is fetched again after so many times as long as it took to read, which bounds its share of
# the manager's time however long the history is.
_REST_FACTOR = 25
_LEAST_REST_SECONDS = 2.0

_VIEWS: list[tuple[str, str, View]] = [
    ("GET", "/", pages.overview),
    ("GET", "/nodes", pages.nodes),
    ("GET", "/jobs", pages.jobs),
    ("GET", "/jobs/{id}", pages.job),
    ("GET", "/jobs/{id}/output", pages.output),
    ("GET", "/dags", pages.dags),
    ("GET", "/dag", pages.dag),
    ("GET", "/timeline", pages.timeline),
    ("GET", "/confirm", actions.confirm),
    ("POST", "/confirm", actions.perform),
    ("GET", "/{unknown:path}", pages.missing),
]
_STATUSES = {UnknownJobError: 404, FormatError: 400, RefusedError: 409, HeadraceError: 503}


def make_app(instance: Instance) -> Starlette:
    own = files("headrace.views.web") / "assets"
    style = report.asset("page.css") + (own / "web.css").read_text("utf-8")
    site = _Site(instance)
    return Starlette(
        routes=[
            _asset("style.css", "text/css", style),
            _asset("timeline.js", "text/javascript", report.timeline_script()),
            *(_asset(name, "text/javascript", (own / name).read_text("utf-8")) for name in SCRIPTS),
            _asset("icon.svg", "image/svg+xml", (own / "icon.svg").read_text("utf-8")),
            *(Route(path, site.endpoint(view), methods=[method]) for method, path, view in _VIEWS),
        ]
    )


def _asset(name: str, kind: str, text: str) -> Route:
    async def endpoint(request: Request) -> Response:
        # Each run has another token, so what is cached is never out of date.
        return Response(text, media_type=kind, headers={"Cache-Control": "private, max-age=86400"})

    return Route(f"/assets/{name}", endpoint)


class _Site:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._presence = Presence(instance)
        self._notice = ""  # for the page that follows an action

    def endpoint(self, view: View) -> Callable[[Request], Awaitable[Response]]:
        async def answer(request: Request) -> Response:
            try:
                uptime = await self._presence.uptime()
                return await run_in_threadpool(self._run, view, request, uptime)
            except HeadraceError as error:
                status = next(n for kind, n in _STATUSES.items() if isinstance(error, kind))
                message = str(error)
            except Exception as error:
                if os.environ.get("HEADRACE_DEBUG"):
                    raise
                status, message = 500, f"internal error: {error!r}"
            return self._html(Page("trouble.html", {"message": message}, status), request, None)

        return answer

    def _run(self, view: View, request: Request, uptime: dict[str, Any]) -> Response:
        began = time.monotonic()
        result = view(Visit(self._instance, uptime, request.path_params, request.query_params))
        if isinstance(result, Done):
            self._notice = result.notice
            return RedirectResponse(f"{request.scope['root_path']}/{result.address}", 303)
        if isinstance(result, Page):
            return self._html(result, request, uptime, time.monotonic() - began)
        return result

    def _html(
        self, page: Page, request: Request, uptime: dict[str, Any] | None, took_seconds: float = 0
    ) -> Response:
        root, notice = request.scope["root_path"], ""
        if request.headers.get("sec-fetch-dest") == "document":  # and not another tab's update
            notice, self._notice = self._notice, ""
        path = request.scope["path"].removeprefix(f"{root}/")
        common = {
            "root": root,
            "here": f"{path}?{request.query_params}".removesuffix("?"),
            "uptime": uptime,
            "notice": notice,
            "status": page.status,
            "is_live": request.method == "GET" and page.status in (200, 503),
            "rest_seconds": round(max(_LEAST_REST_SECONDS, _REST_FACTOR * took_seconds), 2),
        }
        return HTMLResponse(render(page.template, common | page.values), page.status)
