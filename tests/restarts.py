"""Holds what `preview` says would restart against the pods that come and go."""

from collections import Counter

DAEMON_SETS = ("speaker", "frr-k8s-daemon")


class Restarts:
    """Of one change, from its preview until it is over. `read` lists the objects of a kind."""

    def __init__(self, read, previewed, *, is_alone):
        self._is_alone = is_alone  # or else an earlier change may yet start pods of its own
        self._read, self._previewed = read, {restart["pod"] for restart in previewed}
        self._before = {name(pod): place(pod) for pod in self._pods()}
        self._started = {}

    def look(self):
        for pod in self._pods():
            if name(pod) not in self._before and pod["status"].get("phase") == "Running":
                self._started[name(pod)] = place(pod)

    def mistakes(self):
        self.look()
        gone = self._before.keys() - set(map(name, self._pods()))
        replaced = {pod for pod in gone if self._before[pod] in self._started.values()}
        places = set(map(place, self._pods()))
        for pod in sorted(replaced - self._previewed):
            # An earlier rollout may or may not reach a node before that loses its speaker.
            if self._is_alone or self._before[pod] in places:
                yield f"{pod} {self._before[pod]} restarted, and preview did not say so"
        for pod in sorted(self._previewed - replaced):
            yield f"{pod} {self._before[pod]} did not restart, as preview said it would"
        for (workload, node), starts in Counter(self._started.values()).items():
            if node and starts > 1 and self._is_alone:
                yield f"{workload} started {starts} times on {node}"

    def _pods(self):
        pods = (pod for pod in self._read("Pod") if pod["metadata"]["namespace"] != "apps")
        return [p for p in pods if place(p) and not p["metadata"].get("deletionTimestamp")]


def name(pod):
    return pod["metadata"]["name"]


def place(pod):
    """Where a successor would be: in the same workload, and for a DaemonSet on the same node."""
    for owner in pod["metadata"].get("ownerReferences", []):
        if owner["kind"] == "ReplicaSet":
            return owner["name"].rpartition("-")[0], ""
        if owner["name"] in DAEMON_SETS and "nodeName" in pod["spec"]:
            return owner["name"], pod["spec"]["nodeName"]
    return None
