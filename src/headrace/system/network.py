"""This machine's addresses."""

import contextlib
import fcntl
import socket

_SIOCGIFADDR = 0x8915


def own_addresses() -> list[str]:
    """The IPv4 address of each interface that has one, loopback aside."""
    addresses = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                answer = fcntl.ioctl(probe, _SIOCGIFADDR, name.encode().ljust(40, b"\0"))
                addresses.append(socket.inet_ntoa(answer[20:24]))
    return [address for address in addresses if not address.startswith("127.")]
