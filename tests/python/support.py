"""Names and helpers for all the tests."""

import errno
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PATIENCE = 60
HOST_A, HOST_B, HOST_C = "10.0.0.1", "10.0.0.2", "10.0.0.3"
A, B, C = (HOST_A, 4000), (HOST_B, 5000), (HOST_C, 6000)


def fails_with(code, words=""):
    return pytest.raises(OSError, match=rf"\[Errno {getattr(errno, code)}\] .*{words}")


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def fill(socket, to):
    """Sends until a send would wait, and returns how many messages that took."""
    for count in range(10_000):
        try:
            socket.send(to, bytes(1000), timeout=0)
        except TimeoutError:
            return count
    raise AssertionError("no send had to wait")


def run_python(*arguments, python=sys.executable, cwd=None, **environment):
    """Runs another interpreter, on TCP with a port of its own, and returns its output."""
    network = {"RDS_TRANSPORT": "tcp", "RDS_TCP_PORT": str(20000 + os.getpid() % 6000)}
    done = subprocess.run(
        [python, *arguments],
        env=os.environ | network | environment,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=4 * PATIENCE,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def own_host(number):
    """A loopback address that no test beside this one binds."""
    return f"127.{1 + os.getpid() // 256 % 254}.{os.getpid() % 256}.{number}"
