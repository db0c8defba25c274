"""Every node's kubelet: it runs the pods that are bound to the node, and serves their logs."""

import ssl
import threading
import time
from contextlib import suppress
from datetime import datetime, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from .container import Container
from .network import Host
from .pod import Pod, Site

PORT = 10250


class Kubelet:
    """Keeps every pod that it has run, so that a test can read the logs of those that are gone."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._pods: dict[str, Pod] = {}
        self._servers: list[ThreadingHTTPServer] = []
        self._thread = threading.Thread(target=self._admit, daemon=True)
        self._thread.start()

    @property
    def pods(self) -> list[Pod]:
        """Every pod so far, oldest first."""
        return list(self._pods.values())

    def find(self, namespace: str, name: str) -> Pod | None:
        """The latest pod of this name."""
        found = [pod for pod in self.pods if (pod.namespace, pod.name) == (namespace, name)]
        return found[-1] if found else None

    def add_node(self, name: str, host: Host) -> None:
        """Serve a node. Its logs come over its own link, so a node that is cut off gives none."""
        kubelet = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                code, body = kubelet._answer(self.path)
                with suppress(OSError):
                    self.send_response(code)
                    self.send_header("Content-Length", str(len(body)))
                    self.end_headers()
                    self.wfile.write(body)

            def log_message(self, *_: object) -> None:
                pass

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._site.plane.certificate, self._site.plane.key)
        with host.namespace.entered():
            server = ThreadingHTTPServer((host.address, PORT), Handler, bind_and_activate=False)
        server.socket.bind((host.address, PORT))  # server_bind would ask DNS for its own name
        server.server_activate()
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.2], daemon=True).start()
        self._servers.append(server)
        self._site.nodes[name] = host

    def close(self) -> None:
        """End every process."""
        self._site.stop.set()
        self._thread.join()
        for pod in self.pods:
            pod.thread.join()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def _admit(self) -> None:
        while not self._site.stop.wait(0.05):
            for obj in self._site.pods.all():
                node, uid = obj["spec"].get("nodeName"), obj["metadata"]["uid"]
                is_reachable = node in self._site.nodes and node not in self._site.cut_off
                if is_reachable and uid not in self._pods:
                    self._pods[uid] = Pod(obj, self._site)

    def _answer(self, target: str) -> tuple[int, bytes]:
        url = urlsplit(target)
        match url.path.split("/"):
            case ["", "containerLogs", namespace, name, wanted] if pod := self.find(
                namespace, name
            ):
                (container,) = (each for each in pod.containers if each.spec["name"] == wanted)
                return _log(container, dict(parse_qsl(url.query)))
        return 404, b"not found"


def _log(container: Container, query: dict[str, str]) -> tuple[int, bytes]:
    name, is_waiting = container.spec["name"], "waiting" in container.state
    runs = container.runs
    if query.get("previous") == "true":
        runs = runs if is_waiting else runs[:-1]
        if not runs:
            return 400, f'previous terminated container "{name}" not found'.encode()
    if not runs and is_waiting:
        reason = container.state["waiting"]["reason"]
        return 400, f'container "{name}" is waiting to start: {reason}'.encode()
    lines = list(runs[-1].log) if runs else []
    if "tailLines" in query:
        lines = lines[max(len(lines) - int(query["tailLines"]), 0) :]
    if "sinceSeconds" in query:
        lines = [each for each in lines if each[0] >= time.time() - int(query["sinceSeconds"])]
    if query.get("timestamps") == "true":
        lines = [(at, _stamp(at) + line) for at, line in lines]
    text = b"".join(line for _, line in lines)
    return 200, text[: int(query.get("limitBytes", len(text)))]


def _stamp(at: float) -> bytes:
    return datetime.fromtimestamp(at, timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%f000Z ").encode()
