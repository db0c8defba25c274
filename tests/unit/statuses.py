"""Following the unit's status, and the reports of MetalLB's that the status is made from."""

from ..lab.helpers import HOME, thing

HEALTHY = "controller 1/1 ready, speaker 3/3 ready, 1 pool"
TYPO = {"tolerations": "- ky: dedicated"}


def idle(unit):
    """Let time pass, and fire update-status. It has to keep to its budget."""
    unit.cluster.advance()
    unit.cluster.rest.requests.clear()
    unit.hook()
    assert len(unit.cluster.rest.requests) <= 30, " ".join(unit.cluster.rest.requests[13:])
    assert unit.writes == []
    return unit.level, unit.message


def report(memory, kind, name, api_version="metallb.io/v1beta1", **status):
    return memory.put(thing(kind, name, HOME, api_version, status=status))


def answers(memory, service, node_name, *interfaces):
    where = {"serviceNamespace": "apps", "serviceName": service, "node": node_name}
    where["interfaces"] = [{"name": each} for each in interfaces]
    report(memory, "ServiceL2Status", f"{service}-{node_name}", **where)


def follow(unit):
    """Let the timer alone finish the change, and yield each status on the way."""
    for _ in range(100):
        yield unit.level, unit.message
        if not unit.timer.is_set:
            return
        unit.cluster.advance(5)
        unit.hook()
    raise AssertionError(unit.message)
