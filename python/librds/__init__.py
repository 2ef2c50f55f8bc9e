"""Reliable, ordered datagrams to any number of peers, over RDMA or TCP."""

from . import _native
from ._async_socket import AsyncSocket
from ._messages import Address, Message, PeerEvent, PeerState, PortEvent, PortState
from ._socket import Socket

__all__ = [
    "Address",
    "AsyncSocket",
    "Message",
    "PeerEvent",
    "PeerState",
    "PortEvent",
    "PortState",
    "Socket",
    "set_setting",
]

__version__ = _native.version()


def set_setting(name: str, value: str | None) -> None:
    """Overrides an RDS_* environment variable, before the first socket. None undoes that."""
    _native.set_setting(name, value)
