"""Who announces each Service's address, sampled ten times a second from outside the cluster."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from ..api import Obj
from .mirror import Mirror
from .neighbours import Neighbours
from .network import mac_of
from .node import Node
from .router import Router, senders

LAYER2 = "layer2"
_INTERVAL = 0.1


def addresses_of(service: Obj) -> list[str]:
    """The addresses that a Service has been given."""
    return [each["ip"] for each in service["status"].get("loadBalancer", {}).get("ingress", [])]


@dataclass(frozen=True)
class Sample:
    """One moment."""

    at: float = 0
    addresses: Mapping[str, list[str]] = field(default_factory=dict)  # by namespace/name
    # The nodes, by address and by where they are heard: LAYER2, or a router's address.
    announcers: Mapping[tuple[str, str], frozenset[str]] = field(default_factory=dict)


@dataclass
class Recording:
    """A stretch of samples. It judges the addresses that were announced at its start."""

    samples: list[Sample]

    def silence(self, address: str, via: str = LAYER2) -> float:
        """The longest time in which no node announced an address."""
        return self._longest([not each.announcers.get((address, via)) for each in self.samples])

    def overlap(self, address: str) -> float:
        """The longest time in which several nodes answered for an address on layer 2."""
        heard = [each.announcers.get((address, LAYER2), ()) for each in self.samples]
        return self._longest([len(nodes) > 1 for nodes in heard])

    @property
    def longest_silence(self) -> float:
        """Of any address, on layer 2 or at any router."""
        return max(self.silence(*each) for each in self.samples[0].announcers)

    @property
    def longest_overlap(self) -> float:
        """Of any address."""
        return max(self.overlap(address) for address, _ in self.samples[0].announcers)

    @property
    def moved(self) -> dict[str, tuple[list[str], list[str]]]:
        """Each Service that lost an address, if only for a moment: what it had, and had then."""
        return {
            name: (before, sample.addresses[name])
            for name, before in self.samples[0].addresses.items()
            for sample in self.samples
            if not set(before) <= set(sample.addresses.get(name, before))
        }

    def __str__(self) -> str:
        """Every change of announcers, for a failing test's message."""
        lines, start = [], self.samples[0]
        for address, via in start.announcers:
            changes, last = [], None
            for sample in self.samples:
                if (nodes := sample.announcers.get((address, via), frozenset())) != last:
                    changes.append(
                        f"{sample.at - start.at:.1f}s {'+'.join(sorted(nodes)) or 'nobody'}"
                    )
                last = nodes
            lines.append(f"{address} via {via}: {', '.join(changes)}")
        return "\n".join([*lines, f"moved: {self.moved}"])

    def _longest(self, holds: list[bool]) -> float:
        longest, since = 0.0, None
        for sample, is_so in zip(self.samples, holds, strict=False):
            if since is not None:
                longest = max(longest, sample.at - since)
            since = (since or sample.at) if is_so else None
        return round(longest, 1)


class Wire:
    """Samples in the background, for every address that a Service has or had."""

    def __init__(
        self,
        services: Mirror,
        nodes: Mapping[str, Node],
        routers: list[Router],
        stop: threading.Event,
    ) -> None:
        self._services, self._nodes, self._routers, self._stop = services, nodes, routers, stop
        self._latest = Sample()
        self._recordings: list[Recording] = []
        threading.Thread(target=self._sample, args=[Neighbours()], daemon=True).start()

    def announcers(self, address: str, via: str = LAYER2) -> set[str]:
        """The nodes that answer for an address now, or that send its route to a router."""
        return set(self._latest.announcers.get((address, via), ()))

    @contextmanager
    def record(self) -> Iterator[Recording]:
        """Record while the block runs."""
        # The fullest of a few samples, so that one late reply does not leave an address out.
        first = []
        for _ in range(3):
            time.sleep(_INTERVAL)
            first.append(self._latest)
        recording = Recording([max(reversed(first), key=lambda each: len(each.announcers))])
        self._recordings = [*self._recordings, recording]
        try:
            yield recording
        finally:
            self._recordings = [each for each in self._recordings if each is not recording]

    def _sample(self, neighbours: Neighbours) -> None:
        known: set[str] = set()
        while not self._stop.is_set():
            addresses = {
                "{namespace}/{name}".format_map(service["metadata"]): addresses_of(service)
                for service in self._services.all()
            }
            known = known.union(*addresses.values())
            at = time.monotonic()
            for address in known:
                neighbours.ask(address)
            heard: dict[tuple[str, str], frozenset[str]] = {}
            for router in list(self._routers):
                routes = router.routes()
                heard |= {(address, router.address): senders(routes, address) for address in known}
            time.sleep(_INTERVAL)
            names = {mac_of(node.address): name for name, node in dict(self._nodes).items()}
            for address, mac in neighbours.replies():
                if address in known and mac in names:
                    heard[address, LAYER2] = heard.get((address, LAYER2), frozenset()) | {
                        names[mac]
                    }
            self._latest = Sample(at, addresses, {k: nodes for k, nodes in heard.items() if nodes})
            for recording in self._recordings:
                recording.samples.append(self._latest)
        neighbours.close()
