"""Test hosts in network namespaces, which have no route to anything but each other."""

import os
import shutil
import subprocess

import pytest

OPEN_MPI_ON_THIS_HOST = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}


def needs(*programs, root=False):
    missing = [program for program in programs if not shutil.which(program)]
    if root and os.geteuid():  # no package would help, so the summary puts these together
        missing = ["root"]
    return pytest.mark.skipif(bool(missing), reason=f"this needs {', '.join(missing)}")


class Hosts:
    """Two hosts, joined by one link."""

    ADDRESSES = ("192.0.2.1", "192.0.2.2")

    def __init__(self):
        self._names = [f"headrace-{os.urandom(4).hex()}" for _ in self.ADDRESSES]
        for name in self._names:
            subprocess.run(["ip", "netns", "add", name], check=True)
        self._ip(0, "link", "add", "wire", "type", "veth", "peer", "wire", "netns", self._names[1])
        for index, address in enumerate(self.ADDRESSES):
            self._ip(index, "address", "add", f"{address}/24", "dev", "wire")
            for device in ("lo", "wire"):
                self._ip(index, "link", "set", device, "up")

    def on(self, index):
        """What goes before a command to run it there."""
        return ["nsenter", f"--net=/run/netns/{self._names[index]}"]

    def set_link(self, up):
        self._ip(0, "link", "set", "wire", "up" if up else "down")

    def close(self):
        for name in self._names:
            subprocess.run(["ip", "netns", "delete", name], check=True)

    def _ip(self, index, *arguments):
        subprocess.run(["ip", "-n", self._names[index], *arguments], check=True)


@pytest.fixture
def hosts():
    made = Hosts()
    yield made
    made.close()
