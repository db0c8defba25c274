"""A stand-in for MetalLB's controller as the API server meets it.

It writes its certificates and the memberlist key, answers only while a controller pod runs,
and refuses overlapping pools. It hands out no addresses, and has none of MetalLB's other checks.
"""

import base64
import ipaddress
import json
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from http.client import parse_headers
from pathlib import Path
from typing import Any

import trustme

from .api import Api, ApiError, Obj

MANAGER = "MetalLB"


class Webhook:
    """Set `is_up` or `denial` to make it misbehave."""

    def __init__(self, api: Api, address: Path, stop: threading.Event) -> None:
        self.is_up = True
        self.denial = ""
        self.mutate: Callable[[Obj], list[Obj]] = lambda _: []  # answers at /mutate
        self._api = api
        self._keys_made = 0
        self._authority = trustme.CA()
        self.ca_bundle = base64.b64encode(self._authority.cert_pem.bytes()).decode()
        self._server = socketserver.ThreadingUnixStreamServer(str(address), self._handle)
        self._server.daemon_threads = True
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        api.watch("ValidatingWebhookConfiguration", self._inject_into_webhooks, stop)
        api.watch("CustomResourceDefinition", self._inject_into_crd, stop)
        api.watch("Secret", self._fill_secret, stop)

    def reset(self) -> None:
        """Behave again. Keys start over, so that two fresh installs can be compared."""
        self.is_up, self.denial, self._keys_made = True, "", 0

    def on_pod_start(self, pod: Obj) -> None:
        """Like a starting controller, make a missing key, which then belongs to its Deployment."""
        namespace = pod["metadata"]["namespace"]
        env = {
            entry["name"]: entry.get("value", "")
            for container in pod["spec"]["containers"]
            for entry in container.get("env", [])
        }
        name, deployment = env.get("METALLB_ML_SECRET_NAME"), env.get("METALLB_DEPLOYMENT")
        if not name or not deployment or self._api.get("Secret", name, namespace):
            return
        if found := self._api.get("Deployment", deployment, namespace):
            self._keys_made += 1
            owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": deployment}
            owner["uid"] = found["metadata"]["uid"]
            metadata = {"name": name, "namespace": namespace, "ownerReferences": [owner]}
            secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
            with suppress(ApiError):  # the namespace is going, or the charm was quicker
                key = {"secretkey": f"{self._keys_made:022}"}
                self._api.create({**secret, "stringData": key}, MANAGER)

    def close(self) -> None:
        """Stop listening."""
        self._server.shutdown()
        self._server.server_close()

    def _inject_into_webhooks(self, configuration: Obj) -> None:
        stale = [
            {
                "op": "add",
                "path": f"/webhooks/{index}/clientConfig/caBundle",
                "value": self.ca_bundle,
            }
            for index, webhook in enumerate(configuration.get("webhooks", []))
            if webhook["clientConfig"].get("caBundle") != self.ca_bundle
        ]
        if stale:
            self._api.patch(configuration, stale, manager=MANAGER)

    def _inject_into_crd(self, crd: Obj) -> None:
        client = crd["spec"].get("conversion", {}).get("webhook", {}).get("clientConfig")
        if client and client.get("caBundle") != self.ca_bundle:
            conversion = {"webhook": {"clientConfig": {"caBundle": self.ca_bundle}}}
            self._api.patch(crd, {"spec": {"conversion": conversion}}, manager=MANAGER)

    def _fill_secret(self, secret: Obj) -> None:
        if secret["metadata"]["name"].endswith("-cert") and not secret.get("data"):
            self._api.patch(secret, {"data": {"ca.crt": self.ca_bundle}}, manager=MANAGER)

    def _handle(self, connection: socket.socket, *_: object) -> Any:
        """One call: an HTTP CONNECT from the API server's egress proxy, then TLS inside it."""
        # A request for a pod's log arrives here too, has no body (TypeError), and is dropped.
        with suppress(OSError, ValueError, TypeError, ApiError):
            tunnel = connection.makefile("rb", buffering=0)
            while tunnel.readline().strip():
                pass
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.sni_callback = self._choose_certificate
            with (
                context.wrap_socket(connection, server_side=True) as tls,
                tls.makefile("rb") as stream,
            ):
                path = stream.readline().split()[1].decode()
                review = json.loads(stream.read(int(parse_headers(stream)["Content-Length"])))
                if path.startswith("/mutate") or (self.is_up and self._has_ready_controller()):
                    body = json.dumps(self._answer(path, review)).encode()
                    head = f"Content-Type: application/json\r\nContent-Length: {len(body)}"
                    tls.sendall(
                        f"HTTP/1.1 200 OK\r\nConnection: close\r\n{head}\r\n\r\n".encode() + body
                    )

    def _choose_certificate(self, tls: Any, host: str | None, _: object) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._authority.issue_cert(host or "localhost").configure_cert(context)
        tls.context = context

    def _has_ready_controller(self) -> bool:
        queries = ("component=controller", "app.kubernetes.io/component=controller")  # and Helm's
        pods = [pod for query in queries for pod in self._api.list("Pod", labels=query)]
        return any(pod["status"].get("phase") == "Running" for pod in pods)

    def _answer(self, path: str, review: Obj) -> Obj:
        request = review.pop("request")
        response: Obj = {"uid": request["uid"], "allowed": True}
        if path.startswith("/convert"):
            converted = [
                {**o, "apiVersion": request["desiredAPIVersion"]} for o in request["objects"]
            ]
            response = {
                "uid": request["uid"],
                "result": {"status": "Success"},
                "convertedObjects": converted,
            }
        elif path.startswith("/mutate"):
            patch = base64.b64encode(json.dumps(self.mutate(request)).encode()).decode()
            response |= {"patchType": "JSONPatch", "patch": patch}
        elif reason := self.denial or self._overlap(request.get("object") or {}):
            response |= {"allowed": False, "status": {"code": 403, "message": reason}}
        return {**review, "response": response}

    def _overlap(self, pool: Obj) -> str:
        if pool.get("kind") != "IPAddressPool":
            return ""
        return overlap(pool, self._api.list("IPAddressPool", pool["metadata"]["namespace"]))


def overlap(pool: Obj, others: list[Obj]) -> str:
    """Why MetalLB would not have this pool beside the others, or ""."""
    name = pool["metadata"]["name"]
    for other in others:
        for ours in _blocks(pool) if other["metadata"]["name"] != name else ():
            for theirs in filter(ours.overlaps, _blocks(other)):
                return f'CIDR "{ours}" in pool "{name}" overlaps with CIDR "{theirs}"'
    return ""


def _blocks(pool: Obj) -> list[Any]:
    found: list[Any] = []
    for entry in pool["spec"]["addresses"]:
        if "-" in entry:
            first, last = (ipaddress.ip_address(end.strip()) for end in entry.split("-"))
            found += ipaddress.summarize_address_range(first, last)
        else:
            found.append(ipaddress.ip_network(entry, strict=False))
    return found
