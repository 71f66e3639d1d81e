"""A `headrace web` of the test's own, and plain HTTP requests to it."""

import html
import http.client
import re
from typing import NamedTuple
from urllib.parse import urlsplit

FROM_THE_PAGE = {"Sec-Fetch-Site": "same-origin"}


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    def ids(self):
        """Those of the table's rows, in order."""
        return re.findall(r'<tr id="job-(\w+)"', self.text)

    def link(self, label):
        found = re.search(rf'<a [^>]*href="([^"]*)"[^>]*>{label}</a>', self.text)
        return found and html.unescape(found[1])


class Web:
    def __init__(self, hr, *flags, **options):
        self.process = hr.spawn("web", *flags, **options)
        self.address = self.process.stdout.readline().strip()
        assert self.address, self.process.stderr.read()
        self.port, self.root = urlsplit(self.address).port, urlsplit(self.address).path
        self.token = self.root.strip("/")

    def ask(self, path, method="GET", headers=None):
        """A path that begins with a slash is sent as it is, and any other gets the token."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        try:
            whole = path if path.startswith("/") else self.root + path
            connection.request(method, whole, headers=headers or {})
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def act(self, query):
        return self.ask(f"confirm?{query}", "POST", FROM_THE_PAGE)
