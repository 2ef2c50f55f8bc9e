"""The asyncio socket."""

import asyncio
import errno
import functools
import os

import pytest
from support import HOST_A, HOST_B, PATIENCE, A, B, C, eventually, fails_with, own_host, run_python

from librds import AsyncSocket, Message, PeerEvent, PeerState, Socket, testing


def in_loop(test):
    @functools.wraps(test)
    def run(**arguments):
        asyncio.run(asyncio.wait_for(test(**arguments), PATIENCE))

    return run


async def let_tasks_run():
    for _ in range(10):
        await asyncio.sleep(0)


async def fill(socket, to):
    """Sends until a send waits, cancels that one, and returns how many were sent."""
    for count in range(10_000):
        send = asyncio.create_task(socket.send(to, bytes(1000)))
        await let_tasks_run()
        if send.cancel():
            return count
        send.result()
    raise AssertionError("no send had to wait")


@pytest.mark.parametrize("hosts", [(HOST_A, HOST_B), ("fd00::1", "fd00::2")])
@in_loop
async def test_a_waiting_receive_gets_a_message_that_comes_later(hosts):
    async with AsyncSocket((hosts[0], 0)) as a, AsyncSocket((hosts[1], 0)) as b:
        testing.delay(*hosts, 0.01)
        await a.send(b.address, b"late")
        assert await b.receive() == Message(b"late", a.address)


@in_loop
async def test_every_waiting_receiver_gets_one_message():
    a, b = AsyncSocket(A), AsyncSocket(B)
    receivers = asyncio.gather(*(b.receive() for _ in range(100)))
    await let_tasks_run()
    for i in range(100):
        await a.send(B, b"%d" % i)
    assert sorted(int(data) for data, _ in await receivers) == list(range(100))


@in_loop
async def test_sends_that_wait_keep_their_order():
    a, b = AsyncSocket(A, send_buffer=8192), AsyncSocket(B, receive_buffer=4096)
    sends = []
    for i in range(300):
        sends.append(asyncio.create_task(a.send(B, b"%500d" % i)))
        if i % 2 == 1:
            assert int((await b.receive()).data) == i // 2
    assert [int((await b.receive()).data) for _ in range(150)] == list(range(150, 300))
    await asyncio.gather(*sends)


@in_loop
async def test_a_congested_port_holds_up_no_other():
    a = AsyncSocket(A)
    b, c = Socket(B, receive_buffer=4096), Socket(C, receive_buffer=4096)
    backlog = await fill(a, B)
    await fill(a, C)
    to_b = asyncio.create_task(a.send(B, b"after the wait"))
    await let_tasks_run()
    # B clears, and before the loop has seen that, C refuses a send.
    to_c = asyncio.create_task(a.send(C, b""))
    for _ in range(backlog):
        b.receive(0)
    await to_b
    assert b.receive(PATIENCE).data == b"after the wait"
    assert not to_c.done()
    c.close()
    await to_c


@in_loop
async def test_waiting_does_not_spin(monkeypatch):
    a, _b = AsyncSocket(A), Socket(B, receive_buffer=4096)
    await fill(a, B)
    waiting = [asyncio.create_task(call) for call in (a.send(B, b""), a.receive())]
    await let_tasks_run()
    selector = asyncio.get_running_loop()._selector
    rounds = []
    select = selector.select
    monkeypatch.setattr(selector, "select", lambda timeout: rounds.append(1) or select(timeout))
    await asyncio.sleep(0.1)
    assert len(rounds) < 50
    assert all(task.cancel() for task in waiting)


@pytest.mark.parametrize("rounds", range(4))
@in_loop
async def test_a_receive_that_is_cancelled_at_any_moment_loses_nothing(rounds):
    a, b = Socket(A), AsyncSocket(B)
    receive = asyncio.create_task(b.receive())
    await let_tasks_run()
    a.send(B, b"kept")
    for _ in range(rounds):
        await asyncio.sleep(0)
    assert (await (b.receive() if receive.cancel() else receive)).data == b"kept"


@in_loop
async def test_a_cancelled_send_has_sent_nothing():
    a, b = AsyncSocket(A), AsyncSocket(B, receive_buffer=4096)
    for _ in range(await fill(a, B)):
        await b.receive()
    await a.send(B, b"next")
    assert (await b.receive()).data == b"next"


@in_loop
async def test_calls_that_never_wait_let_other_tasks_run():
    a, b = AsyncSocket(A), AsyncSocket(B)
    for call in (lambda: a.send(B, b""), b.receive):
        other = asyncio.create_task(asyncio.sleep(0))
        for _ in range(500):
            await call()
        assert other.done()


@in_loop
async def test_closing_with_dead_peers_stalls_neither_the_loop_nor_its_executor():
    b = AsyncSocket(B)
    testing.hold(HOST_A, HOST_B)
    sockets = [AsyncSocket((HOST_A, 0), linger=2 * PATIENCE) for _ in range(33)]
    for socket in sockets:
        await socket.send(B, b"lingered")
    closing = [asyncio.create_task(socket.close()) for socket in sockets]
    await let_tasks_run()
    await asyncio.to_thread(int)
    assert not any(task.done() for task in closing)
    testing.release(HOST_A, HOST_B)
    await asyncio.gather(*closing)
    assert [(await b.receive()).data for _ in sockets] == [b"lingered"] * len(sockets)


@pytest.mark.parametrize("code", [errno.EBADF, errno.EHOSTDOWN])
@in_loop
async def test_the_end_of_a_socket_ends_its_waits(code):
    a = AsyncSocket(A, send_buffer=4096, linger=0)
    await fill(a, B)
    calls = asyncio.gather(a.receive(), a.send(B, b""), a.send(B, b""), return_exceptions=True)
    await let_tasks_run()
    if code == errno.EBADF:
        await a.close()
    else:
        testing.crash_socket(A)
    assert [error.errno for error in await calls] == [code] * 3


@in_loop
async def test_closing_frees_the_port_and_every_descriptor():
    await AsyncSocket(A).close()
    descriptors = len(os.listdir("/proc/self/fd"))
    for _ in range(5):
        async with AsyncSocket(A) as socket:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(socket.receive(), 0.001)
    with fails_with("EBADF", "closed"):
        await socket.receive()
    eventually(lambda: len(os.listdir("/proc/self/fd")) <= descriptors)


@in_loop
async def test_an_event_wakes_a_receiver():
    a = AsyncSocket(A, watch_peers=0.02)
    await a.send(B, b"")
    assert await a.receive_any() == PeerEvent(HOST_B, PeerState.DOWN)


def test_a_socket_outlives_its_loop():
    a, b = Socket(A), AsyncSocket(B)

    async def receive_later():
        asyncio.get_running_loop().call_soon(a.send, B, b"again")
        async with asyncio.timeout(PATIENCE):
            return await b.receive()

    assert [asyncio.run(receive_later()).data for _ in range(2)] == [b"again"] * 2


def test_a_stream_is_echoed_over_tcp_with_small_buffers():
    program = """if True:
        import asyncio, sys, librds

        async def main():
            a, b = (
                librds.AsyncSocket((host, 7), send_buffer=8192, receive_buffer=8192)
                for host in sys.argv[1:]
            )

            async def produce():
                for i in range(3000):
                    await a.send(b.address, b"%300d" % i)

            async def echo():
                for _ in range(3000):
                    data, sender = await b.receive()
                    await b.send(sender, data)

            async def check():
                return [int((await a.receive()).data) for _ in range(3000)] == list(range(3000))

            print((await asyncio.gather(check(), produce(), echo()))[0])

        asyncio.run(main())
    """
    assert run_python("-c", program, own_host(1), own_host(2)) == "True\n"
