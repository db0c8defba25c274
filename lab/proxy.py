"""A proxy in front of the API server, for faults that a healthy one will not produce."""

import json
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2

from .control_plane import ControlPlane

HANG_UP = -1
_PASSED_ON = ("Authorization", "Content-Type")


class Proxy:
    """Passes requests on while `fault` is 0. Otherwise it answers with that code, or hangs up."""

    def __init__(self) -> None:
        self.url = ""
        self.fault = 0
        self.writes = 0
        # Called with the method and the path. A code other than 0 is this request's fault.
        self.before_request: Callable[[str], int] = lambda _: 0
        # Called once a write is stored, and before the charm hears of it.
        self.after_write: Callable[[], None] = lambda: None


@contextmanager
def running(plane: ControlPlane) -> Iterator[Proxy]:
    """Serve on a free loopback port."""
    proxy = Proxy()
    trust = ssl.create_default_context(cafile=plane.ca)
    upstream = httpx2.Client(base_url=plane.url, verify=trust, trust_env=False, timeout=30)

    class Handler(BaseHTTPRequestHandler):
        def relay(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            code = proxy.fault or proxy.before_request(f"{self.command} {self.path}")
            content = json.dumps({"message": "the lab's fault"}).encode()
            if code == HANG_UP:
                return
            if not code:
                headers = {name: self.headers[name] for name in _PASSED_ON if name in self.headers}
                response = upstream.request(self.command, self.path, content=body, headers=headers)
                code, content = response.status_code, response.content
                if self.command != "GET" and "dryRun" not in self.path and response.is_success:
                    proxy.writes += 1
                    proxy.after_write()
            with suppress(OSError):  # the hook may have been killed just now
                self.send_response(code)
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_PATCH = do_DELETE = relay

        def log_message(self, *_: object) -> None:
            pass

    with upstream, ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        proxy.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield proxy
        finally:
            server.shutdown()
