"""How a workload's pods behave, worked out with none of the code that `import` uses."""

import copy
import json

_PROBE = {"periodSeconds": 10, "timeoutSeconds": 1, "successThreshold": 1, "failureThreshold": 3}
_FRR_MODE = ("frr", "reloader", "frr-metrics", "kube-rbac-proxy-frr", "cp-")
_NAMES_OF_ITS_OWN = ("METALLB_ML_SECRET_NAME", "METALLB_DEPLOYMENT", "METALLB_ML_SECRET_KEY_PATH")
_PART_OF_METALLB = ("cert", "memberlist", "memberlist-config", "reloader")


def behaviour(workload):
    """All of it but an installer's names, FRR mode, and the speaker's 0 or 2 seconds of grace."""
    spec = copy.deepcopy(workload["spec"])
    pod = spec["template"]["spec"]
    volumes = {each.pop("name"): each for each in pod.pop("volumes", None) or []}
    running = pod.pop("containers") + pod.pop("initContainers", [])
    main, *others = (each for each in running if not each["name"].startswith(_FRR_MODE))
    for ignored in ("serviceAccountName", "terminationGracePeriodSeconds", "shareProcessNamespace"):
        pod.pop(ignored, None)
    pod["tolerations"] = sorted(
        {
            (
                t.get("key") or "",
                t.get("operator") or "Equal",
                t.get("value") or "",
                t.get("effect") or "",
            )
            for t in pod.get("tolerations") or []
        }
    )
    strategy = spec.get("strategy") or spec.get("updateStrategy") or {"type": "RollingUpdate"}
    return {
        "pod": {field: value for field, value in pod.items() if value},
        "strategy": strategy,
        "program": _program(main, volumes),
        "sidecars": [_container(each, volumes) for each in others],
    }


def assert_behaves_like(ours, theirs):
    found, expected = behaviour(ours), behaviour(theirs)
    assert found == expected, json.dumps([found, expected], indent=1, default=str)
    for part in ("labels", "annotations"):
        given, kept = (
            each["spec"]["template"]["metadata"].get(part) or {} for each in (theirs, ours)
        )
        selector = theirs["spec"]["selector"]["matchLabels"]
        assert {k: v for k, v in given.items() if k not in selector}.items() <= kept.items()


def _program(container, volumes):
    mounts = container.get("volumeMounts", [])
    container["volumeMounts"] = [each for each in mounts if each["name"] not in _PART_OF_METALLB]
    found = _container(container, volumes)
    flags = dict(f"{each}=true".split("=")[:2] for each in container["args"])
    found["args"] = {"--webhook-mode": "enabled", **flags, "--cert-service-name": "its own"}
    env = {
        each["name"]: each.get("value") or each["valueFrom"] for each in container.get("env") or []
    }
    has_election = bool(env.pop("METALLB_ML_LABELS", None))
    env = {"METALLB_ML_BIND_PORT": "7946", **env, "has election": has_election}
    dropped = (*_NAMES_OF_ITS_OWN, "FRR_", "METALLB_BGP_TYPE")
    found["env"] = {name: value for name, value in env.items() if not name.startswith(dropped)}
    capabilities = found["securityContext"]["capabilities"]
    capabilities["drop"] = [each.upper() for each in capabilities["drop"]]
    return found


def _container(container, volumes):
    found = {"imagePullPolicy": "IfNotPresent"} | {k: v for k, v in container.items() if v}
    found["ports"] = {
        (each.get("name"), each["containerPort"], each.get("protocol", "TCP"))
        for each in found.get("ports", [])
    }
    found["volumeMounts"] = {
        m["mountPath"]: volumes[m["name"]] for m in found.get("volumeMounts", [])
    }
    found["resources"] = {
        (part, name): str(amount)
        for part, amounts in found.get("resources", {}).items()
        for name, amount in (amounts or {}).items()
    }
    for probe in {"livenessProbe", "readinessProbe"} & found.keys():
        found[probe] = {"initialDelaySeconds": 0} | _PROBE | found[probe]
    return found
