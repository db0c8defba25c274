"""What the API server meets of MetalLB's controller: its key and its webhook. It deals nothing."""

import base64

from metallb_charm.kube.objects import dig, key, labels, name

from ..api import Obj
from ..webhook import overlap
from .controllers import is_ready
from .store import Failure, Store


def make_key(store: Store, pod: Obj) -> None:
    """A starting controller makes a missing key, which then belongs to its Deployment."""
    env, namespace = _env(pod), key(pod).namespace
    secret = env.get("METALLB_ML_SECRET_NAME")
    deployment = store.get("Deployment", env.get("METALLB_DEPLOYMENT", ""), namespace)
    if secret and deployment and not store.get("Secret", secret, namespace):
        owner = {
            "kind": "Deployment",
            "name": name(deployment),
            "uid": deployment["metadata"]["uid"],
        }
        metadata = {"name": secret, "namespace": namespace, "ownerReferences": [owner]}
        data = {"secretkey": base64.b64encode(f"key-{store.version}".encode()).decode()}
        made = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
        store.apply(made, "MetalLB")


def validate(store: Store, operation: str, obj: Obj) -> None:
    """The webhook answers only while a controller is ready, and refuses overlapping pools."""
    if not obj["apiVersion"].startswith("metallb.io/"):
        return
    plural = next(kind.plural for kind in store.kinds() if kind.name == obj["kind"])
    for configuration in store.all("ValidatingWebhookConfiguration"):
        for webhook in configuration["webhooks"]:
            rule = webhook["rules"][0]
            tests = dig(webhook, "objectSelector", "matchExpressions") or []
            is_exempt = any(
                t["operator"] == "DoesNotExist" and t["key"] in labels(obj) for t in tests
            )
            if operation in rule["operations"] and plural in rule["resources"] and not is_exempt:
                _call(store, webhook, obj)


def _call(store: Store, webhook: Obj, obj: Obj) -> None:
    namespace = dig(webhook, "clientConfig", "service", "namespace")
    pods = filter(is_ready, store.all("Pod", namespace))
    if not any("METALLB_DEPLOYMENT" in _env(pod) for pod in pods):
        raise Failure(500, f'failed calling webhook "{webhook["name"]}": no endpoints available')
    if obj["kind"] == "IPAddressPool" and (why := overlap(obj, store.all(obj["kind"], namespace))):
        raise Failure(403, f'admission webhook "{webhook["name"]}" denied the request: {why}')


def _env(pod: Obj) -> dict[str, str]:
    entries = (entry for each in pod["spec"]["containers"] for entry in each.get("env", []))
    return {entry["name"]: entry.get("value", "") for entry in entries}
