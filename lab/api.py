"""An administrator's client. It shares no code with the charm, so that it can judge the charm."""

import json
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, TypeVar

import httpx2
from lightkube import KubeConfig
from lightkube.config import client_adapter

Obj = dict[str, Any]
T = TypeVar("T")


class ApiError(Exception):
    """The API server said no."""

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(f"{response.status_code} {response.url.path}: {response.text[:600]}")
        self.code = response.status_code


def eventually(check: Callable[[], T], what: str = "", seconds: float = 40) -> T:
    """Wait until the check gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what or check}; last saw {result!r}")
        time.sleep(0.1)
    return result


def timestamp() -> str:
    """Now, as Kubernetes writes it."""
    return f"{datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%SZ}"


class Api:
    """Objects by kind and name."""

    def __init__(self, kubeconfig: Path) -> None:
        self.kubeconfig = kubeconfig
        config = KubeConfig.from_file(kubeconfig).get()
        assert config  # noqa: S101
        options = client_adapter.ConnectionParams(timeout=httpx2.Timeout(60), trust_env=False)
        settings = options.httpx_params(config)
        settings["verify"].verify_flags &= ~ssl.VERIFY_X509_STRICT  # for older MicroK8s CAs
        self.http = httpx2.Client(**settings)
        self._kinds: dict[str, tuple[str, Obj]] = {}

    def call(
        self, method: str, path: str, body: object = None, form: str = "json", **query: str
    ) -> Obj:
        """Make one request."""
        content = None if body is None else json.dumps(body)
        headers = {"Content-Type": f"application/{form}"}
        query = {name: value for name, value in query.items() if value}
        response = self.http.request(method, path, content=content, params=query, headers=headers)
        if not response.is_success:
            raise ApiError(response)
        return dict(response.json())

    def path(self, kind: str, name: str = "", namespace: str = "") -> str:
        """Where a kind or an object is served. Raises KeyError for an unknown kind."""
        if kind not in self._kinds:
            self._discover()
        prefix, resource = self._kinds[kind]
        scope = f"/namespaces/{namespace}" if namespace and resource["namespaced"] else ""
        return f"{prefix}{scope}/{resource['name']}/{name}".rstrip("/")

    def get(self, kind: str, name: str, namespace: str = "") -> Obj:
        """One object, or an empty map."""
        return self._unless_missing(lambda: self.call("GET", self.path(kind, name, namespace)))

    def list(self, kind: str, namespace: str = "", labels: str = "") -> list[Obj]:
        """Every object of a kind."""
        found = self._unless_missing(
            lambda: self.call("GET", self.path(kind, "", namespace), labelSelector=labels)
        )
        return [
            {**o, "kind": kind, "apiVersion": found["apiVersion"]} for o in found.get("items", [])
        ]

    def apply(self, obj: Obj, manager: str = "admin") -> Obj:
        """Server-side apply."""
        form = "apply-patch+yaml"
        return self.call("PATCH", self._at(obj), obj, form, fieldManager=manager, force="true")

    def create(self, obj: Obj, manager: str = "admin") -> Obj:
        """Create an object."""
        return self.call("POST", self._at(obj).rpartition("/")[0], obj, fieldManager=manager)

    def patch(self, obj: Obj, change: object, part: str = "", manager: str = "admin") -> Obj:
        """A merge patch, or a JSON patch if the change is a list. `part` is a subresource."""
        form = "merge-patch+json" if isinstance(change, dict) else "json-patch+json"
        return self.call(
            "PATCH", f"{self._at(obj)}/{part}".rstrip("/"), change, form, fieldManager=manager
        )

    def delete(self, obj: Obj) -> None:
        """Delete an object at once, if it is there."""
        options = {"gracePeriodSeconds": 0}
        self._unless_missing(lambda: self.call("DELETE", self._at(obj), options))

    def watch(self, kind: str, react: Callable[[Obj], None], stop: threading.Event) -> None:
        """Call `react` in the background with every object of a kind, now and at each change."""
        arguments = (self.path(kind), react, stop)
        threading.Thread(target=self._follow, args=arguments, daemon=True).start()

    def _follow(self, path: str, react: Callable[[Obj], None], stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                with self.http.stream("GET", path, params={"watch": "1"}, timeout=None) as stream:
                    for event in map(json.loads, stream.iter_lines()):
                        if event.get("type") in ("ADDED", "MODIFIED"):
                            self._react_tolerantly(react, event["object"])
            except httpx2.HTTPError:
                stop.wait(0.2)

    @staticmethod
    def _react_tolerantly(react: Callable[[Obj], None], obj: Obj) -> None:
        try:
            react(obj)
        except ApiError as error:
            # It went or changed meanwhile, in which case another event follows.
            if error.code not in (403, 404, 409, 422):
                raise httpx2.HTTPError(str(error)) from error

    def _at(self, obj: Obj) -> str:
        metadata = obj["metadata"]
        if obj["kind"] not in self._kinds:
            eventually(lambda: obj["kind"] in self._discover(), f"the kind {obj['kind']}", 10)
        return self.path(obj["kind"], metadata["name"], metadata.get("namespace", ""))

    def _discover(self) -> dict[str, tuple[str, Obj]]:
        # A request for each version, since aggregated discovery needs Kubernetes 1.30.
        groups = self.call("GET", "/apis")["groups"]
        versions = [version for group in groups for version in group["versions"]]  # preferred first
        for prefix in ["/api/v1", *(f"/apis/{each['groupVersion']}" for each in versions)]:
            with suppress(ApiError):  # its CRD has just gone, or its own server is down
                for resource in self.call("GET", prefix)["resources"]:
                    if "/" not in resource["name"]:
                        self._kinds.setdefault(resource["kind"], (prefix, resource))
        return self._kinds

    @staticmethod
    def _unless_missing(request: Callable[[], Obj]) -> Obj:
        try:
            return request()
        except KeyError:
            return {}
        except ApiError as error:
            if error.code != 404:
                raise
            return {}
