"""Each function of librds.testing reaches its fault, in the right direction."""

import pytest
from support import HOST_A, HOST_B, PATIENCE, A, B, fails_with

from librds import Socket, testing


@pytest.fixture
def pair():
    a, b = Socket(A), Socket(B)
    a.send(B, b"")
    b.receive(PATIENCE)
    return a, b


@pytest.mark.parametrize(
    ("begin", "end"),
    [
        (testing.hold_one_way, testing.release),
        (lambda *hosts: testing.delay(*hosts, 3600), lambda *hosts: testing.delay(*hosts, 0)),
        (
            lambda *hosts: testing.limit_bandwidth(*hosts, 1),
            lambda *hosts: testing.limit_bandwidth(*hosts, 0),
        ),
    ],
)
def test_a_fault_of_one_direction(pair, begin, end):
    a, b = pair
    begin(HOST_A, HOST_B)
    a.send(B, bytes(3600))
    b.send(A, bytes(3600))
    a.receive(PATIENCE)
    with pytest.raises(TimeoutError):
        b.receive(0)
    end(HOST_A, HOST_B)
    assert b.receive(PATIENCE).data == bytes(3600)


def test_a_hold_and_a_drop_lose_nothing(pair):
    a, b = pair
    testing.hold(HOST_B, HOST_A)
    a.send(B, b"kept")
    testing.drop(HOST_A, HOST_B)
    with pytest.raises(TimeoutError):
        b.receive(0)
    testing.release(HOST_A, HOST_B)
    assert b.receive(PATIENCE).data == b"kept"


def test_a_crashed_host_cannot_be_bound_until_it_restarts(pair):
    testing.crash(HOST_B)
    with fails_with("EHOSTDOWN"):
        pair[1].receive(PATIENCE)
    with fails_with("EHOSTDOWN", "has crashed"):
        Socket(B)
    testing.restart(HOST_B)
    assert Socket(B).address == B


def test_mistakes_are_explained():
    with fails_with("EINVAL", "nowhere"):
        testing.hold("nowhere", HOST_B)
    with fails_with("ENOENT", "10.0.0.1:4000"):
        testing.crash_socket(A)
    with fails_with("ENOENT", "no connection"):
        testing.drop(HOST_A, HOST_B)
    with pytest.raises(ValueError, match="the delay has to be"):
        testing.delay(HOST_A, HOST_B, -1)
