"""Lets in only requests that have the token, and tells the browser what the page may do.

The token is the first part of every path. A cookie would not do: browsers send it to every port of
a host, so any other user's server on loopback could collect it.
"""

import hmac
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port, since that of `ssh -L` may differ from ours. Another name is a case of DNS rebinding.
_LOOPBACK_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Gate:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = self._refusal(scope)
        answer = PlainTextResponse(f"{refusal}\n", 403) if refusal else self._app
        await answer({**scope, "root_path": f"/{self._token}"}, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        given = scope["path"].removeprefix("/").partition("/")[0]
        if not hmac.compare_digest(given.encode(), self._token.encode()):
            return "This address lacks the token. Open the one that `headrace web` printed."
        if not _LOOPBACK_HOST.fullmatch(headers.get("host", "")):
            return "Open this page as 127.0.0.1 or localhost."
        # The browser sets this header, and no page can. To it, another port is another origin.
        is_own_page = headers.get("sec-fetch-site") == "same-origin"
        if scope["method"] not in ("GET", "HEAD") and not is_own_page:
            return "Only this page's own buttons can change jobs."
        return None
