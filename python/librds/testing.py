"""Faults for a program's own tests. All but drop need the loop transport."""

import contextlib
from collections.abc import Iterator

from . import _bound_socket, _native
from ._messages import Address

__all__ = [
    "crash",
    "crash_socket",
    "delay",
    "drop",
    "hold",
    "hold_one_way",
    "limit_bandwidth",
    "loop_transport",
    "release",
    "restart",
]


@contextlib.contextmanager
def loop_transport() -> Iterator[None]:
    """Inside, any address can be bound, and all reach each other in this process's memory.

    Entering and leaving both close every socket, and forget all nodes and faults. No other thread
    may be using a socket then.
    """
    _start_again("loop")
    try:
        yield
    finally:
        _start_again(None)


def _start_again(transport: str | None) -> None:
    _bound_socket.detach_all()
    _native.reset()
    _native.set_setting("RDS_TRANSPORT", transport)


def drop(host: str, peer: str) -> None:
    """Breaks the connections between two hosts. They come back, and nothing is lost."""
    _native.drop(host, peer)


def hold(host: str, peer: str) -> None:
    """Lets nothing pass between two hosts until release."""
    _native.hold(host, peer)


def hold_one_way(source: str, destination: str) -> None:
    """Lets nothing pass in one direction until release, not even acks."""
    _native.hold_one_way(source, destination)


def release(host: str, peer: str) -> None:
    """Ends the holds between two hosts, in both directions."""
    _native.release(host, peer)


def delay(source: str, destination: str, seconds: float) -> None:
    """Delays one direction. 0 ends it, also for what is on its way."""
    _native.delay(source, destination, _bound_socket.to_int("the delay", seconds, 1000))


def limit_bandwidth(source: str, destination: str, bytes_per_second: int) -> None:
    """Limits the payload that one direction carries. 0 ends it, also for what is on its way."""
    _native.limit_bandwidth(source, destination, bytes_per_second)


def crash_socket(address: Address) -> None:
    """Ends one socket as if its process had been killed, while its host lives on."""
    _native.crash_socket(address)


def crash(host: str) -> None:
    """Ends a host with all its sockets. Binding its address fails until restart."""
    _native.crash(host)


def restart(host: str) -> None:
    """Starts a host afresh, with no sockets. One that is running crashes first."""
    _native.restart(host)
