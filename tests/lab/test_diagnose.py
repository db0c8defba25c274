from ..samples import network, pool, resource
from .helpers import HOME, add_service, admit, assert_active, install, thing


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
    add_service(lab, "unadvertised", "198.51.100.1")
    add_service(lab, "crowded", annotations=asking("tiny"))
    add_service(lab, "lost", annotations=asking("typo"))
    add_service(lab, "unannounced", "198.51.100.2")
    add_service(lab, "local", "192.0.2.2", local=True, on="edge-1")
    add_service(lab, "other-class", loadBalancerClass="example.com/other")
    taken = {"status": {"loadBalancer": {"ingress": [{"ip": "203.0.113.7"}]}}}
    lab.api.patch(add_service(lab, "taken"), taken, "status", manager="k3s")
    run = app.action("diagnose")
    assert {each["name"][5:]: each["cause"] for each in run.data["services"]} == {
        "fine": "",
        "unadvertised": "no-advertisement",
        "crowded": "pool-full",
        "lost": "pool-unknown",
        "unannounced": "no-node-selected",
        "local": "no-local-endpoint",
        "other-class": "other-class",
        "taken": "other-balancer",
    }
    assert "another load balancer (k3s)" in run.results["report"]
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
    assert len(run.results["report"].splitlines()) <= 50

    idle = app.hook()
    assert_active(app)
    assert "warning: 6 Services unreachable" in app.status[1]
    assert len(idle.requests) <= 30


def test_metallbs_own_errors_are_shown_even_while_the_config_is_refused(lab, app):
    install(app)
    for node in ("work-1", "departed"):
        state = {**resource("ConfigurationState", f"speaker-{node}")}
        state["metadata"]["labels"] = {"metallb.io/node-name": node}
        del state["spec"]
        status = {"result": "Invalid", "errorSummary": "bad peer"}
        lab.api.patch(admit(lab, state), {"status": status}, "status")
    app.config({"node-selector": "edge"})
    assert app.status[0] == "blocked"
    assert app.status[1].startswith("speakers reject their configuration (bad peer)")

    data = app.action("diagnose").data
    assert data["errors"] == ["speaker-work-1: bad peer"]
    assert data["refused"].startswith("node-selector:")


def test_a_webhook_that_cannot_be_reached_is_named(lab, app):
    def faults():
        return [each["cause"] for each in app.action("diagnose").data["faults"]]

    install(app)
    lab.webhook.is_up = False
    app.config({"iprange": "192.0.2.0/27"})
    assert app.status[0] == "waiting"
    assert "validationwebhook.metallb.io" in app.status[1]
    assert app.status[1].endswith("check proxy, firewall and network policy")
    assert faults() == ["webhook-unreachable"]
    lab.webhook.is_up = True

    (ours,) = lab.api.list("ValidatingWebhookConfiguration")
    hook = next(each for each in ours["webhooks"] if each["name"].startswith("ipaddresspool"))
    hook["clientConfig"] = {"service": {"name": "webhook-service", "namespace": HOME}}
    lab.api.create(thing(ours["kind"], "old", "", ours["apiVersion"], webhooks=[hook]))
    assert faults() == ["webhook-leftover"]
    app.config({"iprange": "192.0.2.0/26"})
    assert app.status[0] == "waiting"
    assert app.status[1].startswith("leftover ValidatingWebhookConfiguration old")
