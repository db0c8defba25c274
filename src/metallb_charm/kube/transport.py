"""A pod's connection to the API server. Importing httpx's own would take a tenth of a hook."""

import http.client
import ssl

import httpx2


class Direct(httpx2.BaseTransport):
    """One connection, kept between requests, with no proxy and no compression."""

    def __init__(self, server: httpx2.URL, context: ssl.SSLContext) -> None:
        port = server.port or http.client.HTTPS_PORT
        self._connection = http.client.HTTPSConnection(server.host, port, context=context)

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        connection, timeouts = self._connection, request.extensions["timeout"]
        headers = {**request.headers, "accept-encoding": "identity"}
        try:
            if not connection.sock:
                connection.timeout = timeouts["connect"]
                connection.connect()
            connection.sock.settimeout(timeouts["read"])
            connection.request(
                request.method, request.url.raw_path.decode(), request.read() or None, headers
            )
            reply = connection.getresponse()
            return httpx2.Response(reply.status, headers=reply.getheaders(), content=reply.read())
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            is_timeout = isinstance(error, TimeoutError)
            raise (httpx2.ReadTimeout if is_timeout else httpx2.NetworkError)(str(error)) from error
