"""The blocking socket."""

import errno
import math
import struct
from socket import SO_SNDTIMEO, SOL_SOCKET
from time import monotonic
from typing import Self

from . import _native
from ._bound_socket import RECEIVE_WOULD_MISS_EVENTS, BoundSocket
from ._messages import Address, Bytes, Message, PeerEvent, PortEvent

# No blocking call into the library lasts longer than this many seconds. A signal that comes just
# before the call sleeps does not interrupt it, and Python runs the handler only once it returns.
LONGEST_CALL = 0.25


def seconds_until(deadline: float) -> float:
    if math.isnan(deadline):
        raise ValueError("the timeout is not a number")
    return deadline - monotonic()


class Socket(BoundSocket):
    """A bound socket whose calls block. Any number of threads may use it at once."""

    def send(self, to: Address, data: Bytes, timeout: float | None = None) -> None:
        """Queues one message, which arrives once and in order.

        It waits while the send buffer is full or the receiver is behind. After `timeout` seconds
        it raises TimeoutError, and nothing has been sent.
        """
        if timeout is None:
            while _native.send(self._fd, to, data, True) is not None:
                pass
            return
        left, deadline = timeout, monotonic() + timeout
        while (refusal := _native.send(self._fd, to, data, left >= LONGEST_CALL)) is not None:
            if left <= 0:
                raise TimeoutError(errno.ETIMEDOUT, f"not sent within {timeout} s: {refusal}")
            # A blocking send uses the socket's timeout, which could outlast this deadline.
            if 0 < (left := seconds_until(deadline)) < LONGEST_CALL:
                milliseconds = math.ceil(left * 1000)
                _native.wait_writable(self._fd, milliseconds)

    def receive(self, timeout: float | None = None) -> Message:
        """Waits for the next message. After `timeout` seconds it raises TimeoutError."""
        if self._watches:
            raise RuntimeError(RECEIVE_WOULD_MISS_EVENTS)
        message = self.receive_any(timeout)
        assert isinstance(message, Message)
        return message

    def receive_any(self, timeout: float | None = None) -> Message | PeerEvent | PortEvent:
        """Like receive, and also returns the events that the socket watches for, in order."""
        if timeout is None:
            while (received := _native.receive(self._fd, LONGEST_CALL)) is None:
                pass
            return received
        seconds, deadline = min(timeout, LONGEST_CALL), monotonic() + timeout
        while (received := _native.receive(self._fd, seconds)) is None:
            if (left := seconds_until(deadline)) <= 0:
                raise TimeoutError(errno.ETIMEDOUT, f"no message came within {timeout} s")
            seconds = min(left, LONGEST_CALL)
        return received

    def fileno(self) -> int:
        """The descriptor, for select and poll only. It is -1 once the socket is closed."""
        return self._fd

    def close(self) -> None:
        """Frees the port, and waits for outstanding acks as long as the socket lingers."""
        if (fd := self._detach()) >= 0:
            _native.close(fd)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _prepare_to_wait(self) -> None:
        timeval = struct.pack("ll", 0, int(LONGEST_CALL * 1e6))
        _native.set_option(self._fd, SOL_SOCKET, SO_SNDTIMEO, timeval)
