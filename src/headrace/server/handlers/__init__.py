"""The handlers of client requests, a module for each concern."""

from headrace.server.handlers import (
    control,
    dags,
    elastic,
    follow,
    history,
    instance,
    listing,
    nests,
    resources,
    scheduling,
    stdin,
    submit,
    workflow,
)

__all__ = [
    "control",
    "dags",
    "elastic",
    "follow",
    "history",
    "instance",
    "listing",
    "nests",
    "resources",
    "scheduling",
    "stdin",
    "submit",
    "workflow",
]
