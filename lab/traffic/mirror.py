"""The objects of one kind, kept current, so that reading them ten times a second is free."""

import json
import threading

import httpx2

from ..api import Api, ApiError, Obj


class Mirror:
    """Follows one kind in the background."""

    def __init__(self, api: Api, kind: str, stop: threading.Event) -> None:
        self._api, self._path, self._stop = api, api.path(kind), stop
        self._objects: dict[tuple[str, str], Obj] = {}
        threading.Thread(target=self._follow, daemon=True).start()

    def all(self) -> list[Obj]:
        """Every object."""
        return list(self._objects.values())

    def _follow(self) -> None:
        while not self._stop.is_set():
            try:
                listed = self._api.call("GET", self._path)
                self._objects = {_key(obj): obj for obj in listed["items"]}
                self._watch(listed["metadata"]["resourceVersion"])
            except (httpx2.HTTPError, ApiError):
                self._stop.wait(0.2)

    def _watch(self, version: str) -> None:
        query = {"watch": "1", "resourceVersion": version}
        with self._api.http.stream("GET", self._path, params=query, timeout=None) as stream:
            for event in map(json.loads, stream.iter_lines()):
                if event.get("type") in ("ADDED", "MODIFIED"):
                    self._objects[_key(event["object"])] = event["object"]
                elif event.get("type") == "DELETED":
                    self._objects.pop(_key(event["object"]), None)


def _key(obj: Obj) -> tuple[str, str]:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]
