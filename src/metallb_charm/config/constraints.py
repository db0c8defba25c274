"""The node affinity that Juju makes from `--constraints`."""

import re

from ..errors import Invalid
from ..kube import scheduling
from ..kube.objects import Obj
from ..kube.workloads import Workload
from ..words import quote
from .layers import Layer
from .spellings import names

SOURCE = "constraints"
_ZONE = "failure-domain.beta.kubernetes.io/zone"  # Juju still uses the deprecated label
_KNOWN = """tags zones arch cores cpu-cores cpu-power mem container spaces root-disk
root-disk-source instance-role instance-type virt-type allocate-public-ip image-id""".split()  # noqa: SIM905


def from_stateful_set(stateful_set: Obj) -> Layer:
    """Return the constraints as a Layer, from the node affinity of the charm's own StatefulSet.

    No hook command shows constraints. The architecture selector and the pod affinity terms apply
    only to the charm's pod, and are left out.
    """
    terms = scheduling.node_terms(Workload(stateful_set).pod.get("affinity") or {})
    # Given only pod tags, some Juju releases write one empty term.
    terms = [term for term in terms if any(term.values())]
    return Layer(SOURCE, {"affinity": scheduling.requiring(terms)})


def from_text(text: str) -> Layer:
    """Translate constraints as Juju does, for an application that is not deployed yet."""
    constraints = {}
    for word in text.split():
        name, equals, value = word.partition("=")
        if not equals or name not in _KNOWN:
            raise Invalid(f"{quote(word)} is not a Juju constraint", "write tags=key=value")
        constraints[name] = value
    tags: dict[str, str] = {}
    for tag in filter(None, constraints.get("tags", "").split(",")):
        if tag.count("=") != 1:
            raise Invalid(f"the tag {quote(tag)} needs exactly one =", "write tags=key=value")
        key, _, value = tag.partition("=")
        if not re.match(r"\^?(anti-)?pod\.", key):
            tags[key.removeprefix("node.")] = value
    tests = [_match_expression(key, tags[key].split("|")) for key in sorted(tags)]
    if constraints.get("zones"):
        tests.append(_match_expression(_ZONE, constraints["zones"].split(",")))
    terms = [{"matchExpressions": tests}] if tests else []
    return Layer(SOURCE, {"affinity": scheduling.requiring(terms)})


def _match_expression(key: str, values: list[str]) -> Obj:
    """Return the `matchExpressions` entry for a tag. A leading `^` negates it."""
    return {
        "key": names.label_key(key.removeprefix("^")),
        "operator": "NotIn" if key.startswith("^") else "In",
        "values": [names.label_value(value) for value in values],
    }
