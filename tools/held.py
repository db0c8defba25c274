"""Hooks under a hold, which run the guards every time, with a speaker on every node."""

import json
import re
import sys
from collections.abc import Callable, Mapping
from functools import partial

from lab.api import Obj, eventually
from lab.cluster import Lab
from lab.hooks import Run
from lab.juju import Application

from .crowd import add_nodes, add_services, in_parallel

SERVICES_PER_NODE = 4
_ACCEPTED = {"iprange": "198.18.0.0/16"}
# Each job's new config, and the words that its status must have.
_CONFIGS: dict[str, tuple[Mapping[str, str], str]] = {
    "update-status": ({}, "active"),
    "held: Services would lose addresses": ({"iprange": "198.19.0.0/16"}, "lose"),
    "held: Services would be silenced": ({"l2-node-selector": "zone=c"}, "announce"),
    "held: the same, and speakers restart": (
        {"l2-node-selector": "zone=c", "speaker-node-selector": "zone=a"},
        "announce",
    ),
}


def deploy(lab: Lab, size: int) -> Application:
    """Install on five nodes, then write what the controllers would for the rest, but sooner."""
    add_nodes(lab, range(5))
    app = Application(lab)
    app.deploy(_ACCEPTED)
    add_services(lab, range(5))
    lab.plane.stop_controllers()
    add_nodes(lab, range(5, size))
    (model, *_) = lab.pods("speaker")
    in_parallel(partial(_add_speaker, lab, model), range(5, size))
    add_services(lab, range(5, size * SERVICES_PER_NODE))
    path = lab.api.path("Pod")
    eventually(
        lambda: not lab.api.call("GET", path, fieldSelector="status.phase=Pending")["items"],
        "the speakers to start",
    )
    daemon_set = lab.api.get("DaemonSet", "speaker", model["metadata"]["namespace"])
    scheduled = (f"{count}NumberScheduled" for count in ("current", "desired", "updated"))
    counts = dict.fromkeys((*scheduled, "numberAvailable", "numberReady"), size)
    lab.api.patch(daemon_set, {"status": counts}, "status")
    return app


def jobs(app: Application) -> dict[str, Callable[[], Run]]:
    """An idle update-status, and one under each hold."""

    def hook(options: Mapping[str, str], expected: str) -> Run:
        app.options = {**_ACCEPTED, **options}
        run = app.hook()
        if run.writes or expected not in " ".join(app.status):
            sys.exit(f"the hook did something else, so its time would mean nothing: {app.status}")
        return run

    return {name: partial(hook, *config) for name, config in _CONFIGS.items()}


def _add_speaker(lab: Lab, model: Obj, number: int) -> None:
    """Copy a pod, with the parts that differ from node to node."""
    text = json.dumps(model["spec"]).replace(model["spec"]["nodeName"], f"node-{number:04}")
    spec = json.loads(re.sub(r"kube-api-access-\w+", f"kube-api-access-{number:05}", text))
    kept = ("namespace", "generateName", "labels", "annotations", "ownerReferences")
    metadata = {field: model["metadata"].get(field) for field in kept}
    metadata["name"] = f"speaker-{number:05}"
    lab.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
