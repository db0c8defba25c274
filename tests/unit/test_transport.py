"""A pod's connection to the API server, against a small server on loopback."""

import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest
import trustme

from metallb_charm.kube.transport import Direct

AUTHORITY = trustme.CA()


class Echo(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_PATCH(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/silent":
            self.rfile.read(1)  # until the client gives up
        if self.path in ("/silent", "/hang-up"):
            self.close_connection = True
            return
        text = f"{self.client_address[1]} {self.path} {body.decode()}".encode()
        self.send_response(422)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)


@pytest.fixture
def url():
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    AUTHORITY.issue_cert("127.0.0.1").configure_cert(context)
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield httpx2.URL(f"https://127.0.0.1:{server.server_port}")
        server.shutdown()


def client(url, authority=AUTHORITY):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(context)
    return httpx2.Client(base_url=url, transport=Direct(url, context), trust_env=False)


def test_requests_share_one_connection(url):
    http = client(url)
    one, other = (http.patch("/a", params={"q": "x y"}, content="é") for _ in range(2))
    assert (one.status_code, one.text.split()[1:]) == (422, ["/a?q=x+y", "é"])
    assert one.text == other.text


@pytest.mark.parametrize(
    ("path", "seconds", "error"),
    [("/silent", 0.2, httpx2.TimeoutException), ("/hang-up", 30, httpx2.NetworkError)],
)
def test_a_failure_is_one_of_httpx_and_the_next_request_connects_anew(url, path, seconds, error):
    http = client(url)
    with pytest.raises(error):
        http.patch(path, content="x", timeout=httpx2.Timeout(30, read=seconds))
    assert http.patch("/a", content="x").status_code == 422


def test_a_server_with_another_certificate_is_refused(url):
    with pytest.raises(httpx2.NetworkError, match="CERTIFICATE_VERIFY_FAILED"):
        client(url, trustme.CA()).patch("/a", content="x")


def test_the_end_of_an_ipv6_address_is_not_taken_for_a_port(monkeypatch):
    dialled = []

    def refuse(address, *_):
        dialled.append(address)
        raise ConnectionRefusedError

    monkeypatch.setattr("socket.create_connection", refuse)
    with pytest.raises(httpx2.NetworkError):
        client(httpx2.URL("https://[2001:db8::1]:443")).get("/")
    assert dialled == [("2001:db8::1", 443)]
