"""Clients that make real connections to the pods behind Services, and count what goes wrong."""

import asyncio
import itertools
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from .images import BUSYBOX
from .linux import NetworkNamespace

PORT = 80
# Each `l` makes the queue of waiting connections one longer.
ECHO_POD = {
    "terminationGracePeriodSeconds": 1,
    "containers": [
        {
            "name": "main",
            "image": BUSYBOX,
            "imagePullPolicy": "Never",
            "command": ["/busybox", "nc", "-" + "l" * 64, "-p", str(PORT), "-e", "/busybox", "cat"],
        }
    ],
}
LONG_LIVED = 3  # connections to each address
_WARM_SECONDS, _COLD_SECONDS = 0.1, 0.2  # between two connections to one address
_FLUSH_SECONDS = 0.5
_CONNECT_SECONDS = 1  # so one lost SYN is a failure
_ECHO_SECONDS = 10  # a long-lived connection outlasts a pause, by sending again
_FORGET = "neighbour flush dev eth0 nud reachable nud stale nud delay nud probe"
# None is soon used again, since a SYN that failed stays in conntrack and would fail the next.
_PORTS = itertools.cycle(range(1024, 65536))

_Job = Callable[[], Awaitable[None]]
_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@dataclass
class Tally:
    """New connections of one client."""

    made: int = 0
    failed: int = 0

    def __str__(self) -> str:
        return f"{self.failed} of {self.made + self.failed}"


@dataclass
class Felt:
    """What the clients have noticed so far."""

    warm: Tally  # with an ordinary ARP cache
    cold: Tally  # whose cache is emptied twice a second
    resets: dict[str, int]  # of long-lived connections, by address

    @property
    def reset(self) -> int:
        return sum(self.resets.values())

    @property
    def failed(self) -> int:
        return self.warm.failed + self.cold.failed

    def __str__(self) -> str:
        return f"{self.reset} reset; failed: {self.warm} warm, {self.cold} cold"


@contextmanager
def connecting(
    warm: NetworkNamespace, cold: NetworkNamespace | None, addresses: Sequence[str]
) -> Iterator[Felt]:
    """Connect to each address while the block runs. It starts once every address has answered."""
    felt = Felt(Tally(), Tally(), dict.fromkeys(addresses, 0))
    stop, established = threading.Event(), threading.Semaphore(0)
    threads: list[threading.Thread] = []

    def start(namespace: NetworkNamespace, *jobs: _Job) -> None:
        threads.append(threading.Thread(target=_run, args=[namespace, jobs, stop]))
        threads[-1].start()

    try:
        start(warm, *(partial(_keep_open, a, felt, established) for a in [*addresses] * LONG_LIVED))
        for _ in range(LONG_LIVED * len(addresses)):
            if not established.acquire(timeout=30):
                raise TimeoutError(f"no pod answers at some of {addresses}")
        start(warm, *(partial(_keep_visiting, a, felt.warm, _WARM_SECONDS) for a in addresses))
        if cold:
            visits = (partial(_keep_visiting, a, felt.cold, _COLD_SECONDS) for a in addresses)
            start(cold, partial(_keep_forgetting, cold), *visits)
        yield felt
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def _run(namespace: NetworkNamespace, jobs: Sequence[_Job], stop: threading.Event) -> None:
    async def until_stopped() -> None:
        tasks = [asyncio.ensure_future(job()) for job in jobs]
        await asyncio.to_thread(stop.wait)
        # More than once, since `wait_for` can swallow a cancellation before Python 3.12.
        while sum(task.cancel() for task in tasks):
            await asyncio.sleep(0.01)
        for task in tasks:
            if not task.cancelled():
                task.result()  # it ended by an error

    with namespace.entered():
        asyncio.run(until_stopped())


async def _keep_visiting(address: str, tally: Tally, seconds: float) -> None:
    async def visit() -> None:
        if streams := await _connect(address):
            streams[1].close()
            tally.made += 1
        else:
            tally.failed += 1

    visits: set[asyncio.Task[None]] = set()
    while True:
        visits = {each for each in visits if not each.done()} | {asyncio.create_task(visit())}
        await asyncio.sleep(seconds)


async def _keep_open(address: str, felt: Felt, established: threading.Semaphore) -> None:
    for count in itertools.count():
        while not (streams := await _connect(address)):
            await asyncio.sleep(_WARM_SECONDS)
        if not count:
            established.release()
        try:
            while await _echoes(streams, _ECHO_SECONDS):
                await asyncio.sleep(_WARM_SECONDS)
        finally:
            streams[1].close()
        felt.resets[address] += 1


async def _keep_forgetting(namespace: NetworkNamespace) -> None:
    while True:
        await asyncio.to_thread(namespace.ip, _FORGET)
        await asyncio.sleep(_FLUSH_SECONDS)


async def _connect(address: str) -> _Streams | None:
    """Return a connection on which a pod has answered."""
    source = ("::" if ":" in address else "0.0.0.0", next(_PORTS))  # noqa: S104 - not to listen
    with suppress(OSError, asyncio.TimeoutError):
        opening = asyncio.open_connection(address, PORT, local_addr=source)
        streams = await asyncio.wait_for(opening, _CONNECT_SECONDS)
        if await _echoes(streams, _CONNECT_SECONDS):
            return streams
        streams[1].close()
    return None


async def _echoes(streams: _Streams, seconds: float) -> bool:
    reader, writer = streams
    with suppress(OSError, asyncio.TimeoutError):
        writer.write(b"?")
        return await asyncio.wait_for(reader.read(1), seconds) == b"?"
    return False
