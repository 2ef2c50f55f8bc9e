"""What the blocking and the asyncio socket share: the descriptor, and all that never waits."""

import math
import struct
import weakref
from socket import SO_RCVBUF, SO_SNDBUF, SOL_SOCKET

from . import _native
from ._messages import Address

LARGEST_INT = 2**31 - 1
RECEIVE_WOULD_MISS_EVENTS = "this socket watches peers or ports, so call receive_any"


def to_int(name: str, value: float, scale: int = 1) -> int:
    """Rounds up, so that a short time does not become the 0 that means "off"."""
    if not 0 <= value * scale <= LARGEST_INT:
        raise ValueError(f"{name} has to be 0 to {LARGEST_INT // scale}, not {value!r}")
    return math.ceil(value * scale)


class BoundSocket:
    _fd = -1

    def __init__(
        self,
        address: Address,
        *,
        send_buffer: int = 4 << 20,
        receive_buffer: int = 4 << 20,
        peer_send_buffer: int = 0,
        linger: float | None = None,
        watch_peers: float = 0,
        watch_ports: bool = False,
        own_path: bool = False,
    ) -> None:
        """Binds to a numeric address of this machine. Port 0 picks a free port.

        send_buffer: sends wait while this many bytes are unacknowledged.
        receive_buffer: senders to this socket wait while this many bytes are unread.
        peer_send_buffer: like send_buffer, for each host by itself. 0 is off.
        linger: the seconds that closing waits for acks. None leaves it to RDS_LINGER_MS.
        watch_peers: reports peers, as down after this many seconds of silence. 0 is off.
        watch_ports: reports when a port that this socket sends to closes or is bound again.
        own_path: sends on a stream or queue pair that other sockets do not use.
        """
        self._watches = watch_peers > 0 or watch_ports
        self._fd = _native.open()
        try:
            self._set(SOL_SOCKET, SO_SNDBUF, to_int("send_buffer", send_buffer))
            self._set(SOL_SOCKET, SO_RCVBUF, to_int("receive_buffer", receive_buffer))
            if linger is not None:
                self._set(_native.SOL_RDS, _native.RDS_LINGER, to_int("linger", linger, 1000))
            for option, value in (
                (_native.RDS_PEER_SNDBUF, to_int("peer_send_buffer", peer_send_buffer)),
                (_native.RDS_PEER_EVENTS, to_int("watch_peers", watch_peers, 1000)),
                (_native.RDS_PORT_EVENTS, watch_ports),
                (_native.RDS_OWN_PATH, own_path),
                (_native.RDS_EXACT_POLLOUT, True),
            ):
                self._set(_native.SOL_RDS, option, value)
            self._address = _native.bind(self._fd, address)
            self._prepare_to_wait()
        except BaseException:
            _native.close(BoundSocket._detach(self))
            raise
        _sockets.add(self)

    def __del__(self) -> None:
        # The collector may run inside an event loop, so this must not wait for a dead peer.
        if self._fd >= 0:
            _native.close_in_background(self._detach())

    def __repr__(self) -> str:
        return f"<librds.{type(self).__name__} {self._address if self._fd >= 0 else 'closed'}>"

    def __reduce__(self) -> str:
        raise TypeError("a socket cannot be copied or pickled")

    @property
    def address(self) -> Address:
        """The address and port that the socket is bound to."""
        return self._address

    def cancel(self, to: Address) -> None:
        """Drops what is unacknowledged towards one port. It may have arrived all the same."""
        _native.cancel(self._fd, to)

    def unacknowledged(self, host: str) -> int:
        """The number of this socket's messages that a host has not acknowledged."""
        return _native.unacknowledged(self._fd, (host, 0))

    def _set(self, level: int, option: int, value: int) -> None:
        _native.set_option(self._fd, level, option, struct.pack("i", value))

    def _prepare_to_wait(self) -> None:
        raise NotImplementedError

    def _detach(self) -> int:
        """Makes the socket count as closed. Returns the descriptor to close, or -1."""
        fd, self._fd = self._fd, -1
        return fd


_sockets: weakref.WeakSet[BoundSocket] = weakref.WeakSet()


def detach_all() -> None:
    """The library is about to close every descriptor, and other files will get their numbers."""
    for socket in list(_sockets):
        socket._detach()
