"""In place of kube-proxy: relays TCP from each IPv4 cluster address to a ready endpoint."""

import select
import selectors
import socket
import threading
from contextlib import suppress

from ..api import Obj
from .mirror import Mirror


class ClusterIPs:
    """Listens only while a Service has a ready endpoint, so that a call is otherwise refused."""

    def __init__(self, services: Mirror, slices: Mirror, stop: threading.Event) -> None:
        self._services, self._slices, self._stop = services, slices, stop
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        listeners: dict[tuple[str, int], socket.socket] = {}
        with selectors.DefaultSelector() as selector:
            while not self._stop.is_set():
                targets = self._targets()
                for address in listeners.keys() - targets.keys():
                    selector.unregister(listeners[address])
                    listeners.pop(address).close()
                for address in targets.keys() - listeners.keys():
                    listeners[address] = socket.create_server(address)
                    selector.register(listeners[address], selectors.EVENT_READ, address)
                for key, _ in selector.select(0.2):
                    client, _ = listeners[key.data].accept()
                    threading.Thread(
                        target=_relay, args=[client, targets[key.data]], daemon=True
                    ).start()
        for listener in listeners.values():
            listener.close()

    def _targets(self) -> dict[tuple[str, int], tuple[str, int]]:
        found = {}
        for each in self._slices.all():
            metadata = each["metadata"]
            name = metadata.get("labels", {}).get("kubernetes.io/service-name", "")
            spec = self._services.get(metadata["namespace"], name).get("spec", {})
            ready = [e for e in each.get("endpoints") or [] if e["conditions"].get("ready", True)]
            if ready and "." in spec.get("clusterIP", ""):
                for port, target in _ports(spec, each):
                    found[spec["clusterIP"], port] = (ready[0]["addresses"][0], target)
        return found


def _ports(spec: Obj, endpoint_slice: Obj) -> list[tuple[int, int]]:
    targets = {port.get("name", ""): port["port"] for port in endpoint_slice.get("ports") or []}
    return [
        (port["port"], targets[port.get("name", "")])
        for port in spec["ports"]
        if port.get("name", "") in targets
    ]


def _relay(client: socket.socket, target: tuple[str, int]) -> None:
    with client, suppress(OSError), socket.create_connection(target) as server:
        other = {client: server, server: client}
        while True:
            for source in select.select(list(other), [], [])[0]:
                if not (data := source.recv(65536)):
                    return
                other[source].sendall(data)
