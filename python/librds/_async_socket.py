"""The asyncio socket."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Self

from . import _native
from ._bound_socket import RECEIVE_WOULD_MISS_EVENTS, BoundSocket
from ._messages import Address, Bytes, Message, PeerEvent, PortEvent

# Calls that never have to wait would starve the loop's other tasks, so one in this many yields.
CALLS_PER_YIELD = 64
# The library stops signalling for a destination that is not retried promptly. So in case the loop
# was held up, senders also retry at this interval.
SECONDS_BETWEEN_RETRIES = 1


class Waiters:
    """The tasks that wait for one descriptor.

    The loop goes on watching it after they have woken, until it is ready with nobody waiting.
    That saves two system calls for each message.
    """

    def __init__(self, fd: int, *, writes: bool) -> None:
        self.fd = fd
        self._writes = writes
        self._loop: asyncio.AbstractEventLoop | None = None
        self._futures: set[asyncio.Future[None]] = set()

    async def wait(self, has_news: Callable[[], bool] = lambda: True) -> None:
        """Waits until the descriptor is ready and `has_news()`. All callers pass the same one."""
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            self._stop_watching()
            watch = loop.add_writer if self._writes else loop.add_reader
            watch(self.fd, self._handle_ready, has_news)
            self._loop = loop
        future = loop.create_future()
        self._futures.add(future)
        try:
            await future
        finally:
            self._futures.discard(future)

    def wake(self) -> None:
        for future in self._futures:
            if not future.done():
                future.set_result(None)

    def close(self) -> None:
        if self._loop is not None and not self._loop.is_closed():
            self.wake()
        self._stop_watching()

    def _handle_ready(self, has_news: Callable[[], bool]) -> None:
        if not self._futures:
            self._stop_watching()
        elif has_news():
            self.wake()

    def _stop_watching(self) -> None:
        loop, self._loop = self._loop, None
        if loop is not None and not loop.is_closed():
            (loop.remove_writer if self._writes else loop.remove_reader)(self.fd)


@dataclass
class Line:
    """The sends that wait for one destination. The lock serves them in the order they came."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    length: int = 0


class AsyncSocket(BoundSocket):
    """A bound socket for asyncio. Any number of tasks of one loop may use it at once.

    A cancelled send has sent nothing, and a cancelled receive has taken nothing.
    """

    _calls: int  # Calls since the loop last had a chance to run
    _lines: dict[Address, Line]
    _fetched: Message | PeerEvent | PortEvent | None
    _senders: Waiters
    _receivers: Waiters

    async def send(self, to: Address, data: Bytes) -> None:
        """Queues one message, which arrives once and in order.

        It waits while the send buffer is full or the receiver is behind.
        """
        self._calls += 1
        may_go_ahead = self._calls < CALLS_PER_YIELD and not (self._lines and to in self._lines)
        if may_go_ahead and _native.send(self._fd, to, data, False) is None:
            return
        line = self._lines.setdefault(to, Line())
        line.length += 1
        try:
            async with line.lock:
                if self._calls >= CALLS_PER_YIELD:
                    await self._yield()
                while _native.send(self._fd, to, data, False) is not None:
                    await self._wait_to_send()
        finally:
            line.length -= 1
            if line.length == 0:
                del self._lines[to]

    async def receive(self) -> Message:
        """Waits for the next message."""
        if self._watches:
            raise RuntimeError(RECEIVE_WOULD_MISS_EVENTS)
        message = await self.receive_any()
        assert isinstance(message, Message)
        return message

    async def receive_any(self) -> Message | PeerEvent | PortEvent:
        """Like receive, and also returns the events that the socket watches for, in order."""
        self._calls += 1
        if self._calls >= CALLS_PER_YIELD:
            await self._yield()
        while (received := self._fetched or _native.receive(self._fd, 0)) is None:
            self._calls = 0
            await self._receivers.wait(self._fetch)
        self._fetched = None
        return received

    async def close(self) -> None:
        """Frees the port, and waits for outstanding acks as long as the socket lingers.

        The loop goes on meanwhile. If this is cancelled, the socket still closes.
        """
        if (fd := self._detach()) < 0:
            return
        # Closing gets its own thread, since a few dead peers would use up the loop's executor.
        executor = ThreadPoolExecutor(1, "librds-close")
        try:
            closing = executor.submit(_native.close, fd)
        except RuntimeError:  # The interpreter is exiting, or there is no thread to be had.
            _native.close_in_background(fd)
            return
        finally:
            executor.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(closing))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def _prepare_to_wait(self) -> None:
        self._calls = 0
        self._lines = {}
        self._fetched = None
        self._senders = Waiters(self._fd, writes=True)
        self._receivers = Waiters(_native.loop_descriptor(self._fd), writes=False)

    async def _wait_to_send(self) -> None:
        self._calls = 0
        timer = asyncio.get_running_loop().call_later(SECONDS_BETWEEN_RETRIES, self._senders.wake)
        try:
            await self._senders.wait()
        finally:
            timer.cancel()

    async def _yield(self) -> None:
        self._calls = 0
        await asyncio.sleep(0)

    def _fetch(self) -> bool:
        """Takes a message for whichever receive comes next, and says if one can now finish.

        The descriptor is ready for any traffic of the process, and only a receive can tell.
        """
        try:
            self._fetched = self._fetched or _native.receive(self._fd, 0)
        except OSError:
            return True  # A task that wakes meets the same error, and raises it to its caller.
        return self._fetched is not None

    def _detach(self) -> int:
        fd = super()._detach()
        if fd >= 0:
            self._fetched = None
            self._senders.close()
            self._receivers.close()
            os.close(self._receivers.fd)
        return fd
