"""The steps of an adoption in memory: another installer's MetalLB, then the charm beside it."""

import copy

from metallb_charm.adoption import source
from metallb_charm.adoption.carry import carry
from metallb_charm.installer_marks import HELM_NAME, HELM_NAMESPACE
from metallb_charm.kube.client import Cluster
from metallb_charm.live.snapshot import Snapshot

from ..lab.helpers import HOME, RANGE, in_home, thing
from ..samples import OWNER, pool, resource
from .deployed import Deployed

POOLS = [pool("office", RANGE), resource("L2Advertisement", "office")]


def install(memory, objects, resources=POOLS, release="metallb", marks=None):
    """As Helm does it, or with no release as kubectl does."""
    memory.add_namespace(HOME)
    notes = {HELM_NAME: release, HELM_NAMESPACE: HOME} if release else {}
    for obj in copy.deepcopy(objects):
        obj["metadata"]["annotations"] = notes | (marks or {})
        memory.apply(obj, "installer")
    if release:
        record = thing("Secret", f"sh.helm.release.v1.{release}.v1", HOME)
        record["metadata"]["labels"] = {"owner": "helm", "name": release}
        memory.apply(record, "installer")
    memory.advance()
    for each in resources:
        memory.apply(in_home(each), "installer")


def deploy(memory, more=None):
    unit = Deployed(memory)
    unit.change(
        config=carry(source.from_cluster(Snapshot(Cluster()), None), OWNER).options | (more or {})
    )
    unit.hook("install")
    assert (unit.level, unit.writes) == ("blocked", [])
    return unit


def finish(unit):
    for _ in range(3):
        unit.cluster.advance()
        unit.hook()
    assert (unit.level, unit.writes) == ("active", []), unit.whole_message
