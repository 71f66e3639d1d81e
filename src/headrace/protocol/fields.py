"""The limits on a request's fields. Only the manager and the type checker import this module."""

from typing import Annotated, Literal

from msgspec import Meta

PAGE_ROWS = 1000

# SQLite's integers are signed, and no id that we issue comes near the limit.
Number = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Positive = Annotated[int, Meta(ge=1)]
PageSize = Annotated[int, Meta(ge=1, le=PAGE_ROWS)]
Extent = Annotated[int, Meta(ge=1, le=65535)]
Log = Literal["main", "exec"]
