"""What sockets send and receive. The C extension makes the objects that are received."""

import enum
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

Address: TypeAlias = tuple[str, int]
Bytes: TypeAlias = bytes | bytearray | memoryview


class Message(NamedTuple):
    """One datagram."""

    data: bytes
    sender: Address


class PeerState(enum.Enum):
    UP = 1
    DOWN = 2
    RESTARTED = 3  # The peer is up, and what was sent to it before the restart is gone.


@dataclass(frozen=True)
class PeerEvent:
    """News of a host that the socket sends to or receives from."""

    host: str
    state: PeerState


class PortState(enum.Enum):
    CLOSED = 1  # Its socket has closed, or it was not bound.
    BOUND = 2


@dataclass(frozen=True)
class PortEvent:
    """News of a port that the socket sends to."""

    address: Address
    state: PortState
    dropped: int  # This socket's messages that the port has dropped since its last event


def make_peer_event(peer: Address, state: int) -> PeerEvent:
    return PeerEvent(peer[0], PeerState(state))


def make_port_event(address: Address, state: int, dropped: int) -> PortEvent:
    return PortEvent(address, PortState(state), dropped)
