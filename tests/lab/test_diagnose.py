from ..samples import network, pool, resource
from .helpers import add_service, admit, assert_active, install


def test_each_unreachable_service_gets_its_reason(lab, app):
    def asking(name):
        return {"metallb.io/address-pool": name}

    far = [{"matchLabels": {"edge": "true"}}]
    extra = network(
        pool("tiny", "198.51.100.1/32", autoAssign=False),
        pool("far", "198.51.100.2/32"),
        resource("L2Advertisement", "far", ipAddressPools=["far"], nodeSelectors=far),
    )
    install(app, extra | {"controller-node-selector": "disk=ssd"}, constraints="tags=^zone=c")
    add_service(lab, "fine", "192.0.2.1", on="edge-1")
    add_service(lab, "other-class", loadBalancerClass="example.com/other")
    app.hook()
    assert "warning" not in app.status[1]

    add_service(lab, "unadvertised", "198.51.100.1")
    add_service(lab, "crowded", annotations=asking("tiny"))
    add_service(lab, "lost", annotations=asking("typo"))
    add_service(lab, "unannounced", "198.51.100.2")
    add_service(lab, "local", "192.0.2.2", local=True, on="edge-1")
    run = app.action("diagnose")
    assert {
        each["name"][5:]: each["problem"].partition(";")[0] for each in run.data["services"]
    } == {
        "fine": "",
        "unadvertised": "no advertisement for pool tiny",
        "crowded": "no address, pool tiny is full",
        "lost": "no address, no pool fits",
        "unannounced": "no announcer",
        "local": "Local policy without an endpoint on an announcing node",
    }
    assert {"name": "net-metallb", "family": "IPv4", "used": 2, "size": 16} in run.data["pools"]
    assert {(pod["workload"], pod["node"]) for pod in run.data["pods"]} >= {
        ("controller", "work-1")
    }
    rules = {(rule["source"], rule["rule"]) for rule in run.data["rules"]}
    assert {
        ("constraints", "node has zone NotIn (c)"),
        ("controller-node-selector", "node has disk=ssd"),
    } <= rules
    assert run.writes == []
    assert len(run.results["report"].splitlines()) <= 45

    idle = app.hook()
    assert_active(app)
    assert "warning: 5 Services unreachable" in app.status[1]
    assert len(idle.requests) <= 30


def test_metallbs_own_errors_are_shown_even_while_the_config_is_refused(lab, app):
    install(app)
    for node in ("work-1", "departed"):
        state = {**resource("ConfigurationState", f"speaker-{node}")}
        state["metadata"]["labels"] = {"metallb.io/node-name": node}
        del state["spec"]
        status = {"result": "Invalid", "errorSummary": "bad peer"}
        lab.api.patch(admit(lab, state), {"status": status}, "status")
    app.hook()
    assert "warning: MetalLB rejects its configuration (speaker-work-1: bad peer)" in app.status[1]

    app.options["node-selector"] = "edge"
    data = app.action("diagnose").data
    assert data["errors"] == ["speaker-work-1: bad peer"]
    assert data["refused"].startswith("node-selector:")
