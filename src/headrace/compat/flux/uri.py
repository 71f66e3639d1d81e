"""Which instance a Flux client means."""

import os

from headrace.errors import UnreachableError
from headrace.system.statedir import URI_SCHEME, socket_path


def ambient_uri() -> str | None:
    """HEADRACE_URI comes first: a task's is always its own, while its FLUX_URI may be inherited."""
    if uri := os.environ.get("HEADRACE_URI"):
        return uri
    if not (uri := os.environ.get("FLUX_URI")):
        return None
    if not is_headrace_uri(uri):
        raise UnreachableError(
            f"FLUX_URI={uri} is not a Headrace instance; unset it to use your default instance"
        )
    return uri


def is_headrace_uri(uri: str) -> bool:
    """Flux's URIs have the same scheme, and its broker must not be sent our protocol."""
    path = uri.removeprefix(URI_SCHEME)
    return uri.startswith(URI_SCHEME + "/") and path == socket_path(os.path.dirname(path))
