"""The registry that stands for every other on the lab's network, with slow and failing pulls."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qsl, urlsplit

from .images import BUSYBOX, MANIFEST, Blobs, source_of
from .network import BRIDGE_ADDRESS

_PORT = 5000
URL = f"http://{BRIDGE_ADDRESS}:{_PORT}"


class Registry:
    """Serves the pull half of the OCI distribution protocol."""

    def __init__(self, folder: Path, node_at: Callable[[str], str], stop: threading.Event) -> None:
        self.pull_seconds = 0.0
        self.pull_seconds_on: dict[str, float] = {}  # by node, where it differs
        self.failing: set[str] = set()  # a pull fails if the image's name contains one of these
        self._blobs, self._node_at, self._stop = Blobs(folder), node_at, stop
        self._arrivals: dict[tuple[str, str], float] = {}  # by node and manifest
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                with suppress(ConnectionError):  # its pod or its node has gone
                    answer(self)

            do_HEAD = do_GET

            def log_message(self, *_: object) -> None:
                pass

        self._server = ThreadingTCPServer((BRIDGE_ADDRESS, _PORT), Handler)
        self._server.daemon_threads = True
        threading.Thread(target=self._server.serve_forever, args=[0.1], daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request: BaseHTTPRequestHandler) -> None:
        url, node = urlsplit(request.path), self._node_at(request.client_address[0])
        repository, kind, digest = url.path.removeprefix("/v2/").rsplit("/", 2)
        if not digest.startswith("sha256:"):
            digest = self._resolve(
                f"{dict(parse_qsl(url.query))['ns']}/{repository}:{digest}", node
            )
        if not (blob := self._blobs.folder / digest).is_file():
            request.send_error(404)
            return
        request.send_response(200)
        request.send_header(
            "Content-Type", MANIFEST if kind == "manifests" else "application/x-tar"
        )
        request.send_header("Content-Length", str(blob.stat().st_size))
        request.send_header("Docker-Content-Digest", digest)
        request.end_headers()
        if request.command == "GET":
            # The manifest is what is slow, since a node may have the layer under another name.
            self._stop.wait(self._arrivals.get((node, digest), 0) - time.monotonic())
            with blob.open("rb") as file:
                request.connection.sendfile(file)

    def _resolve(self, image: str, node: str) -> str:
        """Start a pull, and return the digest of its manifest, or "" if the pull fails."""
        start = time.monotonic()
        if not (source := source_of(image)) or any(part in image for part in list(self.failing)):
            return ""
        digest = self._blobs.manifest(image, source)
        if image != BUSYBOX:
            seconds = self.pull_seconds_on.get(node, self.pull_seconds)
            self._arrivals.setdefault((node, digest), start + seconds)
        return digest
