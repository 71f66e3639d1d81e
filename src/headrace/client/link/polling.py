"""Waits on several descriptors at once."""

import select


def readable(descriptors: list[int], milliseconds: int | None = None) -> list[int]:
    poller = select.poll()  # `select` cannot take descriptors past 1023
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poller.poll(milliseconds)]
