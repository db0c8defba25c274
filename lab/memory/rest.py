"""The store as the charm's client meets it: paths, queries, pages and status codes."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote

import httpx2
import msgspec
from lightkube.core.generic_client import BasicRequest

from metallb_charm.kube.kinds import Kind
from metallb_charm.kube.objects import dig, header, labels

from ..api import Obj
from .store import Failure, Store


class Call(NamedTuple):
    """A write of the charm's."""

    verb: str  # apply, patch, delete or orphan
    kind: str
    name: str

    def __str__(self) -> str:
        return " ".join(self)


class Rest:
    """Takes the place of lightkube's client, so that all of `kube.client` still runs."""

    def __init__(self, store: Store, on_write: Callable[[Call], None]) -> None:
        self.requests: list[str] = []  # such as "GET api/v1/nodes"
        self.before_request: Callable[[str], None] = lambda _: None  # may raise Failure
        self.log_of: Callable[[Obj], str] = lambda pod: ""
        self.selects_services_by_type = True  # as Kubernetes does from 1.31
        self._store = store
        self._on_write = on_write
        self._listings: list[list[Obj]] = []  # of lists that have more pages

    def build_adapter_request(self, request: BasicRequest) -> BasicRequest:
        """Nothing has to be encoded."""
        return request

    def send(self, request: BasicRequest, **_: object) -> httpx2.Response:
        """Answer one request."""
        self.requests.append(f"{request.method} {request.url}")
        try:
            self.before_request(self.requests[-1])
            answer = self._answer(request)
        except Failure as failure:
            return httpx2.Response(failure.code, json={"message": str(failure)})
        content = answer.encode() if isinstance(answer, str) else msgspec.json.encode(answer)
        return httpx2.Response(200, content=content)

    def _answer(self, request: BasicRequest) -> Obj | str:
        root, *steps = map(unquote, request.url.split("/"))
        if not steps:
            return self._groups()
        length = 1 if root == "api" else 2
        api_version, steps = "/".join(steps[:length]), steps[length:]
        served = {k.plural: k for k in self._store.kinds() if k.api_version == api_version}
        if served and not steps:
            return {"resources": list(map(_resource, served.values()))}
        namespace = ""
        if steps[:1] == ["namespaces"] and len(steps) > 2:
            namespace, steps = steps[1], steps[2:]
        if not steps or steps[0] not in served:
            raise Failure(404, "the server could not find the requested resource")
        kind = served[steps[0]]
        if len(steps) == 1:
            return self._list(kind, namespace, request.params)
        subject = header(kind, steps[1], namespace)
        if request.method != "GET":
            return self._write(subject, request)
        if not (found := self._store.current(subject)):
            raise Failure(404, f'{kind.plural} "{steps[1]}" not found')
        return self._tail(found, request.params) if steps[2:] == ["log"] else found

    def _tail(self, pod: Obj, query: Obj) -> str:
        return "\n".join(self.log_of(pod).split("\n")[-int(query["tailLines"]) :])

    def _groups(self) -> Obj:
        groups: dict[str, dict[str, Obj]] = {}
        for version in (each.api_version for each in self._store.kinds()):
            if group := version.rpartition("/")[0]:
                groups.setdefault(group, {})[version] = {"groupVersion": version}
        return {"groups": [{"name": g, "versions": list(v.values())} for g, v in groups.items()]}

    def _list(self, kind: Kind, namespace: str, query: Mapping[str, str]) -> Obj:
        if "spec.type" in query.get("fieldSelector", "") and not self.selects_services_by_type:
            raise Failure(400, '"spec.type" is not a known field selector')
        if "continue" in query:
            number, start = map(int, query["continue"].split(":"))
            found = self._listings[number]
        else:
            number, start = len(self._listings), 0
            found = self._store.all(kind.name, namespace)
            for test in re.findall(r"(?:[^,(]|\([^)]*\))+", query.get("labelSelector", "")):
                found = list(filter(_label_test(test), found))
            for test in filter(None, query.get("fieldSelector", "").split(",")):
                found = list(filter(_field_test(test), found))
        is_cached = query.get("resourceVersion") == "0"  # the watch cache has no pages
        end = start + int(query.get("limit") or len(found)) + is_cached * len(found)
        if end >= len(found):
            return {"items": found[start:], "metadata": {}}
        if not start:
            self._listings.append(found)
        return {"items": found[start:end], "metadata": {"continue": f"{number}:{end}"}}

    def _write(self, subject: Obj, request: BasicRequest) -> Obj:
        body: Any = request.data
        is_dry, manager = "dryRun" in request.params, request.params.get("fieldManager", "")
        if request.method == "DELETE":
            verb = "orphan" if body.get("propagationPolicy") == "Orphan" else "delete"
            subject["metadata"] |= body.get("preconditions", {})
            self._store.delete(subject, orphan=verb == "orphan", dry_run=is_dry)
            if body.get("gracePeriodSeconds") == 0 and not is_dry:
                self._store.drop(subject)
            result = {"kind": "Status"}
        elif "apply" in (request.headers or {})["Content-Type"]:
            verb, result = "apply", self._store.apply(body, manager, dry_run=is_dry)
        else:
            verb, result = "patch", self._store.patch(subject, body, manager, dry_run=is_dry)
        if not is_dry:
            self._on_write(Call(verb, subject["kind"], subject["metadata"]["name"]))
        return result


def _resource(kind: Kind) -> Obj:
    verbs = ["list", "delete"]
    return {"name": kind.plural, "kind": kind.name, "namespaced": kind.namespaced, "verbs": verbs}


def _label_test(text: str) -> Callable[[Obj], bool]:
    is_negated = text.startswith("!") or " notin (" in text
    name, *values = re.split(r" (?:not)?in \(|=|,", text.removeprefix("!").removesuffix(")"))
    return lambda o: (labels(o).get(name) in values if values else name in labels(o)) != is_negated


def _field_test(text: str) -> Callable[[Obj], bool]:
    path, _, value = text.partition("=")
    steps, is_negated = path.removesuffix("!").split("."), path.endswith("!")
    return lambda obj: ((dig(obj, *steps) or "") == value) != is_negated
