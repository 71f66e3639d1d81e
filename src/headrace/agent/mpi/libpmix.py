"""The server side of a PMIx library, as the PMIx Standard declares it in C."""

import ctypes
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from ctypes import CFUNCTYPE, POINTER, byref, c_char, c_char_p, c_int, c_size_t, c_uint32, c_void_p
from typing import Any, ClassVar, NamedTuple, Protocol

_SUCCESS, _NOT_SUPPORTED, _DONE_AT_ONCE = 0, -47, -157
_ALL_RANKS = 2**32 - 2
_FILE_NAME = re.compile(r"libpmix\.so|mca_pmix_pmix3x\.so")  # Open MPI 4 may carry it in a plug-in
_MOST_HOST_FUNCTIONS = 128  # each version of the library reads more of them
_lent: list[object] = []  # what the library goes on reading, so Python must never free it

STRING, UINT16, UINT32, RANK = 3, 13, 14, 40
_INFO, _ARRAY = 24, 39


class Value(NamedTuple):
    type: int
    data: str | int


Attributes = Mapping[str, Value]


class Host(Protocol):
    """What the library asks of a resource manager. It calls from one thread of its own."""

    def connected(self, rank: int) -> None: ...

    def finalized(self, rank: int) -> None: ...

    def aborted(self, rank: int, status: int) -> None: ...

    def gather(self, data: bytes) -> list[bytes]:
        """Waits until each of the job's nodes has given its data."""


class _Process(ctypes.Structure):
    _fields_: ClassVar[Any] = [("namespace", c_char * 256), ("rank", c_uint32)]


class _Array(ctypes.Structure):
    _fields_: ClassVar[Any] = [("type", ctypes.c_uint16), ("size", c_size_t), ("items", c_void_p)]


class _Data(ctypes.Union):
    _fields_: ClassVar[Any] = [
        ("string", c_char_p),
        ("uint16", ctypes.c_uint16),
        ("uint32", c_uint32),
        ("array", POINTER(_Array)),
        ("largest_member", c_void_p * 3),
    ]


class _Value(ctypes.Structure):
    _fields_: ClassVar[Any] = [("type", ctypes.c_uint16), ("data", _Data)]


class _Info(ctypes.Structure):
    _fields_: ClassVar[Any] = [("key", c_char * 512), ("flags", c_uint32), ("value", _Value)]


_Peer = POINTER(_Process)
_Fenced = CFUNCTYPE(None, c_int, c_char_p, c_size_t, c_void_p, c_void_p, c_void_p)
_OnClient = CFUNCTYPE(c_int, _Peer, c_void_p, c_void_p, c_void_p)
_OnAbort = CFUNCTYPE(c_int, _Peer, c_void_p, c_int)
_OnFence = CFUNCTYPE(
    c_int, _Peer, c_size_t, c_void_p, c_size_t, c_void_p, c_size_t, _Fenced, c_void_p
)


class LibraryError(Exception):
    pass


class PmixServer:
    def __init__(self, mapped: Collection[str]) -> None:
        """Uses the PMIx among these files, which a task has loaded."""
        for path in sorted(mapped):
            if _FILE_NAME.match(os.path.basename(path)):
                self._library = _load(path, mapped)
                if hasattr(self._library, "PMIx_server_init"):
                    return
        raise LibraryError("it has no shared PMIx library")

    def start(self, host: Host, size: int, attributes: Attributes) -> None:
        def fence(peers: Any, count: int, *rest: Any) -> int:
            _, _, data, length, finish, token = rest
            if count != size and peers[0].rank != _ALL_RANKS:
                return _NOT_SUPPORTED
            gathered = b"".join(host.gather(ctypes.string_at(data, length)))
            _lent.append(gathered)
            finish(_SUCCESS, gathered, len(gathered), token, None, None)
            return _SUCCESS

        def about_peer(tell: Callable[..., None], peer: Any, *more: int) -> int:
            tell(peer[0].rank, *more)
            return _DONE_AT_ONCE

        functions = (
            _OnClient(lambda peer, *_: about_peer(host.connected, peer)),
            _OnClient(lambda peer, *_: about_peer(host.finalized, peer)),
            _OnAbort(lambda peer, _, status: about_peer(host.aborted, peer, status)),
            _OnFence(fence),
        )
        module = (c_void_p * _MOST_HOST_FUNCTIONS)(*(ctypes.cast(f, c_void_p) for f in functions))
        _lent.extend((functions, module))
        infos = _infos([(key, _value(value)) for key, value in attributes.items()])
        self._call("server_init", module, infos, c_size_t(len(infos)))

    def register_job(
        self,
        namespace: str,
        nodes: Mapping[str, list[int]],
        here: list[int],
        of_job: Attributes,
        of_ranks: Sequence[Attributes],
    ) -> None:
        """`nodes` has each host's ranks, and `here` those of this host."""
        ranks = ";".join(",".join(map(str, each)) for each in nodes.values())
        pairs = [(key, _value(value)) for key, value in of_job.items()]
        pairs.append(("pmix.nmap", self._compressed("generate_regex", ",".join(nodes))))
        pairs.append(("pmix.pmap", self._compressed("generate_ppn", ranks)))
        pairs += [("pmix.pdata", _nested(attributes)) for attributes in of_ranks]
        infos, name = _infos(pairs), namespace.encode()
        _lent.append(infos)
        self._call_and_wait("server_register_nspace", name, len(here), infos, c_size_t(len(infos)))
        for rank in here:
            client = byref(_Process(name, rank))
            self._call_and_wait("server_register_client", client, os.getuid(), os.getgid(), None)

    def port(self, namespace: str, rank: int) -> int:
        """Where the library listens, on loopback."""
        variables = POINTER(c_char_p)()
        self._call("server_setup_fork", byref(_Process(namespace.encode(), rank)), byref(variables))
        for variable in variables:  # type: ignore[attr-defined]
            if variable is None:
                break
            if found := re.fullmatch(rb"PMIX_SERVER_URI.*tcp4://.*:([0-9]+)", variable):
                return int(found[1])
        raise LibraryError("its PMIx library does not listen on TCP")

    def _compressed(self, function: str, text: str) -> _Value:
        result = c_char_p()
        self._call(function, text.encode(), byref(result))
        return _Value(STRING, _Data(string=result))

    def _call_and_wait(self, function: str, *arguments: object) -> None:
        self._call(function, *arguments, None, None)  # with no function to call back, it waits

    def _call(self, function: str, *arguments: object) -> None:
        status = getattr(self._library, f"PMIx_{function}")(*arguments)
        if status not in (_SUCCESS, _DONE_AT_ONCE):
            raise LibraryError(f"PMIx_{function} failed with status {status}")


def _load(path: str, mapped: Collection[str]) -> ctypes.CDLL:
    """We lack the job's LD_LIBRARY_PATH, so what the library needs comes from the task's files."""
    while True:
        try:
            return ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
        except OSError as error:
            lacking = str(error).partition(": cannot open shared object file")[0]
            needed = [each for each in mapped if os.path.basename(each).startswith(lacking)]
            if not needed:
                raise LibraryError(str(error)) from None
            mapped = set(mapped) - {needed[0]}
            _load(needed[0], mapped)


def _value(value: Value) -> _Value:
    if isinstance(value.data, str):
        return _Value(STRING, _Data(string=os.fsencode(value.data)))
    data = _Data(uint16=value.data) if value.type == UINT16 else _Data(uint32=value.data)
    return _Value(value.type, data)


def _nested(attributes: Attributes) -> _Value:
    infos = _infos([(key, _value(value)) for key, value in attributes.items()])
    array = _Array(_INFO, len(infos), ctypes.cast(infos, c_void_p))
    return _Value(_ARRAY, _Data(array=ctypes.pointer(array)))


def _infos(pairs: list[tuple[str, _Value]]) -> ctypes.Array[_Info]:
    return (_Info * len(pairs))(*(_Info(key.encode(), 0, value) for key, value in pairs))
