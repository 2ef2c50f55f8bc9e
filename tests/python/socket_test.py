"""The blocking socket, and what both kinds share."""

import contextlib
import copy
import gc
import os
import select
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import (
    HOST_A,
    HOST_B,
    PATIENCE,
    A,
    B,
    C,
    eventually,
    fails_with,
    fill,
    own_host,
    run_python,
)

import librds
from librds import Message, PeerEvent, PeerState, PortEvent, PortState, Socket, testing


@pytest.mark.parametrize("hosts", [(HOST_A, HOST_B), ("fd00::1", "fd00::2")])
@pytest.mark.parametrize("size", [0, 64, 1 << 20])
def test_a_message_arrives_whole_with_its_sender(hosts, size):
    data = os.urandom(size)
    with Socket((hosts[0], 0)) as a, Socket((hosts[1], 7)) as b:
        assert a.address[0] == hosts[0]
        assert b.address == (hosts[1], 7)
        a.send(b.address, data)
        message = b.receive()
        assert type(message) is Message
        assert message == Message(data, a.address)
        b.send(message.sender, memoryview(bytearray(b"reply"))[1:])
        assert a.receive(PATIENCE).data == b"eply"


def test_a_link_local_address_keeps_its_scope():
    a, b = Socket(("fe80::1%lo", 7)), Socket(("fe80::2%lo", 7))
    a.send(b.address, b"")
    assert b.receive(PATIENCE).sender == ("fe80::1%lo", 7)


def test_senders_are_told_apart():
    receiver = Socket(C)
    senders = [Socket(address) for address in (A, (HOST_A, 4001), (HOST_B, 4001))]
    for sender in senders * 2:
        sender.send(C, b"")
        assert receiver.receive(PATIENCE).sender == sender.address


@pytest.mark.parametrize(
    ("address", "error", "words"),
    [
        ("10.0.0.1:4000", TypeError, "an address is a tuple"),
        ([HOST_A, 1], TypeError, "an address is a tuple"),
        ((HOST_A.encode(), 7), TypeError, "an address is a tuple"),
        ((HOST_A, "7"), TypeError, "integer"),
        ((HOST_A, 65536), ValueError, "port 65536"),
        ((HOST_A, -1), ValueError, "port -1"),
        (("localhost", 7), ValueError, "'localhost' is not a numeric"),
        ((HOST_A + "\0x", 7), ValueError, "not a numeric"),
        (("0.0.0.0", 7), OSError, "wildcard"),
    ],
)
def test_a_bad_address_is_explained_and_leaks_nothing(address, error, words):
    socket = Socket(B)
    descriptors = os.listdir("/proc/self/fd")
    with pytest.raises(error, match=words):
        socket.send(address, b"")
    with pytest.raises(error, match=words):
        Socket(address)
    eventually(lambda: len(os.listdir("/proc/self/fd")) <= len(descriptors))


def test_other_mistakes_are_explained():
    socket = Socket(A)
    with fails_with("EADDRINUSE", "another socket is bound to 10.0.0.1:4000"):
        Socket(A)
    with fails_with("EMSGSIZE"):
        socket.send(B, bytes(2 << 20))
    with pytest.raises(TypeError, match="bytes-like"):
        socket.send(B, "text")
    with pytest.raises(ValueError, match="send_buffer has to be"):
        Socket(B, send_buffer=-1)
    with pytest.raises(ValueError, match="not a number"):
        socket.receive(float("nan"))
    with pytest.raises(RuntimeError, match="receive_any"):
        Socket(B, watch_ports=True).receive(0)
    with pytest.raises(TypeError, match="copied"):
        copy.copy(socket)
    with fails_with("EBUSY"):
        librds.set_setting("RDS_LOG", "info")
    socket.close()
    socket.close()
    with fails_with("EBADF", "closed"):
        socket.send(B, b"")


@pytest.mark.parametrize("timeout", [0, 0.02, 0.3])
def test_a_timeout_never_ends_early(timeout):
    socket, _full = Socket(A), Socket(B, receive_buffer=4096)
    fill(socket, B)
    start = time.monotonic()
    with pytest.raises(TimeoutError, match="no message"):
        socket.receive(timeout)
    with pytest.raises(TimeoutError, match="congested"):
        socket.send(B, b"", timeout)
    assert time.monotonic() - start >= 2 * timeout


@pytest.mark.parametrize("timeout", [None, PATIENCE])
def test_a_sender_waits_for_a_slow_receiver_in_another_thread(timeout):
    a, b = Socket(A, send_buffer=8192), Socket(B, receive_buffer=4096)
    backlog = fill(a, B)
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(lambda: [a.send(B, b"%500d" % i, timeout) for i in range(500)])
        received = [b.receive(timeout).data for _ in range(backlog + 500)]
        sent.result()
    assert [int(data) for data in received[backlog:]] == list(range(500))


def test_threads_share_a_socket():
    a, b = Socket(A), Socket(B)
    with ThreadPoolExecutor(4) as pool:
        shares = [
            pool.submit(lambda: [b.receive(PATIENCE).data for _ in range(200)]) for _ in range(4)
        ]
        for i in range(800):
            a.send(B, b"%300d" % i)
    assert sorted(int(data) for share in shares for data in share.result()) == list(range(800))


def test_waiting_releases_the_gil_and_closing_ends_it():
    socket = Socket(A)
    started = threading.Event()
    interval = sys.getswitchinterval()
    # From now on this thread runs again only if the other one gives the GIL up.
    sys.setswitchinterval(10 * PATIENCE)
    try:
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(lambda: (started.set(), socket.receive(PATIENCE)))
            started.wait()
            socket.close()
            with fails_with("EBADF", "closed"):
                waiting.result()
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("timeout", [None, 0.2])
def test_closing_ends_a_waiting_send_and_frees_the_port(timeout):
    a, _full = Socket(A), Socket(B, receive_buffer=4096)
    fill(a, B)
    started = threading.Event()

    def send_until_closed():
        started.set()
        for _ in range(1000):
            with contextlib.suppress(TimeoutError):
                a.send(B, b"", timeout)

    with ThreadPoolExecutor() as pool:
        sending = pool.submit(send_until_closed)
        started.wait()
        a.close()
        Socket(A).close()
        with fails_with("EBADF", "closed"):
            sending.result()


def test_a_receive_that_races_with_a_close_never_reads_the_next_socket():
    with ThreadPoolExecutor() as pool:
        for _ in range(100):
            old = Socket(A)
            receiving = pool.submit(old.receive)
            time.sleep(0)
            old.close()
            with Socket(A) as new:
                new.send(A, b"for the new one")
                with fails_with("EBADF", "closed"):
                    receiving.result()


def test_a_signal_handler_runs_during_a_wait_and_may_end_it():
    socket = Socket(A)

    def interrupt(*_):
        raise KeyboardInterrupt

    def receive_with(handler):
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        return socket.receive()

    assert receive_with(lambda *_: socket.send(A, b"handled")).data == b"handled"
    with pytest.raises(KeyboardInterrupt):
        receive_with(interrupt)


def test_select_sees_a_message():
    socket = Socket(A)
    assert select.select([socket], [], [], 0)[0] == []
    socket.send(A, b"")
    assert select.select([socket], [], [], PATIENCE)[0] == [socket]


def test_a_dead_peer_holds_up_only_its_own_messages_which_can_be_cancelled():
    a, c = Socket(A, peer_send_buffer=5000), Socket(C)
    assert fill(a, B) == a.unacknowledged(HOST_B) == 5
    a.send(C, b"goes on", timeout=0)
    assert c.receive(PATIENCE).data == b"goes on"
    a.cancel(B)
    assert a.unacknowledged(HOST_B) == 0


def test_peer_events_follow_a_crash_and_a_restart():
    a, _b = Socket(A, watch_peers=0.3), Socket(B)
    a.send(B, b"")
    assert a.receive_any(PATIENCE) == PeerEvent(HOST_B, PeerState.UP)
    testing.crash(HOST_B)
    assert a.receive_any(PATIENCE) == PeerEvent(HOST_B, PeerState.DOWN)
    testing.restart(HOST_B)
    assert a.receive_any(PATIENCE) == PeerEvent(HOST_B, PeerState.RESTARTED)


def test_port_events_follow_the_death_of_a_socket():
    a, b = Socket(A, watch_ports=True), Socket(B)
    a.send(B, b"")
    b.send(A, b.receive(PATIENCE).data)
    testing.crash_socket(B)
    with fails_with("EHOSTDOWN"):
        b.receive(PATIENCE)
    assert a.receive_any(PATIENCE) == Message(b"", B)
    assert a.receive_any(PATIENCE) == PortEvent(B, PortState.CLOSED, 0)
    with Socket(B):
        assert a.receive_any(PATIENCE) == PortEvent(B, PortState.BOUND, 0)


def test_a_socket_with_its_own_path_delivers():
    a, b = Socket(A, own_path=True), Socket(B)
    a.send(B, b"hello")
    assert b.receive(PATIENCE).data == b"hello"


def test_a_collected_socket_does_not_wait_and_still_delivers():
    b = Socket(B)
    testing.hold(HOST_A, HOST_B)
    Socket(A, linger=3600).send(B, b"last words")
    gc.collect()
    testing.release(HOST_A, HOST_B)
    assert b.receive(PATIENCE).data == b"last words"


def test_a_socket_that_outlives_its_test_leaves_the_next_one_alone():
    old = Socket(A)
    with testing.loop_transport():
        new = [Socket((HOST_A, port)) for port in range(7, 17)]
        with fails_with("EBADF"):
            old.send(A, b"")
        old.close()
        for socket in new:
            socket.send(socket.address, b"mine")
            assert socket.receive(PATIENCE).data == b"mine"


def test_a_forked_child_answers_over_tcp_and_exit_leaves_a_waiting_thread():
    program = """if True:
        import os, sys, threading, librds
        parent = librds.Socket((sys.argv[1], 7))
        if os.fork() == 0:
            child = librds.Socket((sys.argv[2], 7))
            child.send(parent.address, b"hello")
            child.send(parent.address, child.receive(60).data.upper())
            sys.exit()
        parent.send(parent.receive(60).sender, b"shout")
        print(parent.receive(60).data.decode())
        assert os.wait()[1] == 0
        threading.Thread(target=parent.receive, daemon=True).start()
    """
    assert run_python("-c", program, own_host(1), own_host(2)) == "SHOUT\n"
