"""The handlers of client requests, a module for each concern."""

from headrace.server.handlers import control, follow, instance, listing, stdin, submit

__all__ = ["control", "follow", "instance", "listing", "stdin", "submit"]
