"""Measures the 64-byte round trip and message rate of librds beside pyzmq's.

Each library has a client and a server process, on TCP loopback, and makes one call per message.
The two take turns in short rounds, and each figure is the median of the rounds.
"""

import argparse
import asyncio
import multiprocessing
import os
import statistics
import time
from collections.abc import Awaitable, Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

LIBRARIES = ("librds", "pyzmq")
# The server answers a message that is ANSWER, and takes any other in silence.
ANSWER, SILENT = b"?" * 64, b"." * 64
TRIPS_PER_LOOK = 20
MESSAGES_PER_ANSWER = 10_000
PATIENCE = 120

Calls = tuple[Callable[[bytes], Any], Callable[[], Any]]


def open_librds(is_async: bool, server: Any, pipe: Connection) -> Calls:
    import librds

    host = f"127.{1 + os.getpid() // 256 % 254}.{os.getpid() % 256}.1"
    socket: Any = (librds.AsyncSocket if is_async else librds.Socket)((host, 0))
    pipe.send(socket.address)
    return partial(socket.send, server or pipe.recv()), socket.receive


def open_pyzmq(is_async: bool, server: Any, pipe: Connection) -> Calls:
    import zmq.asyncio

    context: Any = zmq.asyncio.Context() if is_async else zmq.Context()
    socket = context.socket(zmq.DEALER)
    # The default of 1,000 would make a sender wait long before librds's 4 MiB do.
    socket.set_hwm(65_536)
    if server is None:
        pipe.send(socket.bind_to_random_port("tcp://127.0.0.1"))
        pipe.recv()
    else:
        socket.connect(f"tcp://127.0.0.1:{server}")
        pipe.send(None)
    return socket.send, socket.recv


def serve(send: Callable[[bytes], None], receive: Callable[[], Any]) -> None:
    while True:
        received = receive()
        if (received if type(received) is bytes else received[0]) == ANSWER:
            send(ANSWER)


async def serve_async(send: Callable[[bytes], Any], receive: Callable[[], Awaitable[Any]]) -> None:
    while True:
        received = await receive()
        if (received if type(received) is bytes else received[0]) == ANSWER:
            await send(ANSWER)


def measure(calls: Calls, trips: int, silent: int, seconds: float) -> float:
    """Returns the seconds that a message takes. Each trip sends `silent` messages first."""
    send, receive = calls
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds or count == 0:
        for _ in range(trips):
            for _ in range(silent):
                send(SILENT)
            send(ANSWER)
            receive()
        count += trips * (silent + 1)
    return elapsed / count


async def measure_async(calls: Calls, trips: int, silent: int, seconds: float) -> float:
    send, receive = calls
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds or count == 0:
        for _ in range(trips):
            for _ in range(silent):
                await send(SILENT)
            await send(ANSWER)
            await receive()
        count += trips * (silent + 1)
    return elapsed / count


def run_end(library: str, is_async: bool, server: Any, pipe: Connection) -> None:
    """One process: the server if `server` is None, and otherwise its client."""
    calls = (open_librds if library == "librds" else open_pyzmq)(is_async, server, pipe)
    with asyncio.Runner() as runner:
        if server is None:
            return runner.run(serve_async(*calls)) if is_async else serve(*calls)
        while True:
            job = pipe.recv()
            pipe.send(runner.run(measure_async(calls, *job)) if is_async else measure(calls, *job))


def answer_of(pipe: Connection) -> Any:
    if not pipe.poll(PATIENCE):
        raise TimeoutError(f"a process has not answered for {PATIENCE} s")
    return pipe.recv()


def start_end(library: str, is_async: bool, server: Any) -> Connection:
    ours, theirs = multiprocessing.Pipe()
    arguments = (library, is_async, server, theirs)
    multiprocessing.Process(target=run_end, args=arguments, daemon=True).start()
    return ours


def start_pair(library: str, is_async: bool) -> Connection:
    server = start_end(library, is_async, None)
    client = start_end(library, is_async, answer_of(server))
    server.send(answer_of(client))
    return client


def compare(
    clients: dict[str, Connection], job: tuple[int, int, float], rounds: int
) -> list[dict[str, float]]:
    """The seconds that a message takes with each library, in each round after a warm-up."""
    results = []
    for number in range(rounds + 1):
        result = {}
        for library in LIBRARIES[:: 1 if number % 2 else -1]:
            clients[library].send(job)
            result[library] = answer_of(clients[library])
        results.append(result)
    return results[1:]


def report(title: str, rounds: list[dict[str, float]], figure: Callable[[float], float]) -> None:
    ours, theirs = ([figure(each[library]) for each in rounds] for library in LIBRARIES)
    ratios = sorted(a / b for a, b in zip(ours, theirs, strict=True))
    print(
        f"{title:<30}{statistics.median(ours):>9.1f}{statistics.median(theirs):>9.1f}"
        f"{statistics.median(ratios):>8.2f}  ({ratios[0]:.2f} to {ratios[-1]:.2f})",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--seconds", type=float, default=0.25, help="the length of each turn")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds has to be at least 1")
    os.environ["RDS_TRANSPORT"] = "tcp"
    os.environ.setdefault("RDS_TCP_PORT", str(20000 + os.getpid() % 6000))

    print(f"{'64 B messages':<30}{'librds':>9}{'pyzmq':>9}{'ratio':>8}  (lowest to highest)")
    for style in ("blocking", "asyncio"):
        clients = {library: start_pair(library, style == "asyncio") for library in LIBRARIES}
        trips = compare(clients, (TRIPS_PER_LOOK, 0, options.seconds), options.rounds)
        report(f"{style} round trip, us", trips, lambda seconds: seconds * 1e6)
        stream = compare(clients, (1, MESSAGES_PER_ANSWER, options.seconds), options.rounds)
        report(f"{style} rate, thousand/s", stream, lambda seconds: 1e-3 / seconds)
        for process in multiprocessing.active_children():
            process.terminate()
            process.join()


if __name__ == "__main__":
    main()
