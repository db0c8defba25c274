"""Copies objects within etcd. The API server needs ten minutes for 20,000 Services."""

import base64
import json
import uuid
from collections.abc import Iterable, Mapping
from itertools import islice

import httpx2

from .api import Obj
from .cluster import Cluster

_FOLDERS = {
    "Node": "minions",
    "Pod": "pods",
    "Service": "services/specs",
    "EndpointSlice": "endpointslices",
    "ServiceL2Status": "metallb.io/servicel2statuses",
}
_MOST_IN_A_REQUEST = 100


def store(lab: Cluster, obj: Obj) -> None:
    """Write an object that the API server would refuse."""
    metadata = {**obj["metadata"], "resourceVersion": ""}
    _put(lab, [(_key(obj), json.dumps({**obj, "metadata": metadata}).encode())])


def multiply(lab: Cluster, model: Obj, edits: Iterable[Mapping[str, str]]) -> None:
    """Make a copy for each edit, which replaces its name and other texts with equally long ones."""
    (found,) = _call(lab, "range", {"key": _encoded(_key(model))})["kvs"]
    stored = base64.b64decode(found["value"])

    def copy(edit: Mapping[str, str]) -> tuple[bytes, bytes]:
        key, value = _key(model), stored
        for old, new in {**edit, model["metadata"]["uid"]: str(uuid.uuid4())}.items():
            if len(old) != len(new):
                raise ValueError(f"{new} would not fit in the place of {old}")
            key, value = (text.replace(old.encode(), new.encode()) for text in (key, value))
        return key, value

    copies = map(copy, edits)
    while batch := list(islice(copies, _MOST_IN_A_REQUEST)):
        _put(lab, batch)


def _key(obj: Obj) -> bytes:
    steps = (_FOLDERS[obj["kind"]], obj["metadata"].get("namespace"), obj["metadata"]["name"])
    return "/".join(["/registry", *filter(None, steps)]).encode()


def _put(lab: Cluster, pairs: Iterable[tuple[bytes, bytes]]) -> None:
    puts = [{"request_put": {"key": _encoded(k), "value": _encoded(v)}} for k, v in pairs]
    _call(lab, "txn", {"success": puts})


def _call(lab: Cluster, method: str, body: Obj) -> Obj:
    url = f"{lab.plane.etcd_url}/v3/kv/{method}"
    return dict(httpx2.post(url, json=body, trust_env=False, timeout=60).raise_for_status().json())


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()
