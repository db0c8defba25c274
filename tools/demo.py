"""Deploy the charm into the lab, change its config, and show where the real scheduler put pods."""

import argparse
import json
import shlex
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from lab import binaries, cluster
from lab.cluster import Lab, node
from lab.juju import Application
from metallb_charm import bundle, config
from metallb_charm.cli import files
from metallb_charm.cli.main import main as metallb_charm
from metallb_charm.config.spellings import settings
from metallb_charm.errors import ConfigError, Invalid
from metallb_charm.kube import workloads
from metallb_charm.ownership import Owner
from metallb_charm.render import render
from metallb_charm.reports.layout import table

Options = Mapping[str, str]
POOL = {"iprange": "192.0.2.240-192.0.2.250"}
TO_THE_EDGE = {
    "speaker-node-selector": "edge=true",
    "speaker-tolerations": "dedicated=edge:NoSchedule",
}
TYPO = {"speaker-node-selector": "egde=true"}
MISSPELT_TOLERATION = TO_THE_EDGE | {"speaker-tolerations": "dedicated=egde:NoSchedule"}
_AMD64 = {"kubernetes.io/arch": "amd64"}
NODES = [
    node("control", _AMD64, ["node-role.kubernetes.io/control-plane:NoSchedule"]),
    node("edge-1", {**_AMD64, "edge": "true", "zone": "a"}, ["dedicated=edge:NoSchedule"]),
    node("edge-2", {**_AMD64, "edge": "true", "zone": "b"}, ["dedicated=edge:NoSchedule"]),
    node("worker-1", {**_AMD64, "zone": "a", "kubeflowserver": "true"}),
    node("worker-2", {**_AMD64, "zone": "b"}),
]


def main() -> int:
    """Tell the story, with the given options in place of the move to the edge."""
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__)
    parser.add_argument("--config", action="extend", nargs="+", default=[], metavar="KEY=VALUE")
    given = files.Deployment()
    try:
        for each in parser.parse_args().config:
            files.add_config(given, each)
        _typed(given.options)
    except ConfigError as refusal:
        parser.error(str(refusal))
    try:
        binaries.control_plane()
    except binaries.Unavailable as advice:
        print(f"There is no control plane here: {advice}.\nThis is what the charm would do.")
        return _without_a_lab(given.options)
    print("Starting etcd, the API server, the controller manager and the scheduler ...")
    with cluster.start() as lab:
        return _on_the_lab(lab, given.options)


def _on_the_lab(lab: Lab, given: Options) -> int:
    lab.add_nodes(*NODES)
    app = Application(lab)
    # The namespace cannot change later, nor the release go back.
    first = POOL | {
        k: v for k, v in given.items() if k in ("namespace", "metallb-release", "iprange")
    }
    _prompt("juju deploy metallb --trust", first, "--config ")
    app.deploy(first)
    _show(lab, app)
    change = given or TO_THE_EDGE
    _prompt("juju run metallb/leader preview --string-args", {"config": json.dumps(change)})
    print(app.action("preview", config=json.dumps(change)).results["report"])
    for options in [change] if given else [change, MISSPELT_TOLERATION]:
        _prompt("juju config metallb", options)
        app.config(_typed(options))
        _show(lab, app)
    if not given:
        print("\nThe typo was held, and the speakers kept running.")
    return int(bool(given) and app.status[0] != "active")


def _without_a_lab(given: Options) -> int:
    change = POOL | dict(given or TO_THE_EDGE)
    with tempfile.TemporaryDirectory() as folder:
        (nodes := Path(folder, "nodes.json")).write_text(
            json.dumps({"kind": "List", "items": NODES})
        )

        def preview(options: Options) -> int:
            _prompt("metallb-charm preview --nodes nodes.json", options, "--config ")
            flags = [f"--config={key}={value}" for key, value in options.items()]
            return metallb_charm(["preview", f"--nodes={nodes}", *flags])

        if code := preview(change):
            return code
        print("\nThe patched workloads:")
        for workload in workloads.among(
            render(config.parse(change), Owner("net", "metallb")).manifest
        ):
            print(f"{workload.obj['kind']} {workload.name}")
            for field in ("nodeSelector", "tolerations", "affinity", "topologySpreadConstraints"):
                if value := workload.pod.get(field):
                    print(f"  {field}: {json.dumps(value)}")
        if not given:
            preview(change | TYPO)
    return 0


def _typed(options: Options) -> dict[str, object]:
    """Check what Juju itself would: the names, and the booleans."""
    config.parse(dict.fromkeys(options, ""))
    typed: dict[str, object] = dict(options)
    for option, text in options.items():
        if isinstance(bundle.defaults()[option], bool):
            try:
                typed[option] = settings.boolean(text)
            except Invalid as problem:
                raise ConfigError(option, problem) from None
    return typed


def _prompt(command: str, options: Options, flag: str = "") -> None:
    shown = (f"{flag}{k}={shlex.quote(v) if len(v) < 300 else '...'}" for k, v in options.items())
    print(f"\n$ {command} {' '.join(shown)}", flush=True)


def _show(lab: Lab, app: Application) -> None:
    print("Status: {}: {}\n".format(*app.status))
    pods = [pod for pod in lab.api.list("Pod") if not pod["metadata"].get("deletionTimestamp")]
    rows = []
    for each in NODES:
        name, labels = each["metadata"]["name"], each["metadata"]["labels"]
        own = [f"{key}={value}" for key, value in labels.items() if "/" not in key]
        taints = [
            f"{t['key'].rpartition('/')[2]}={t['value']}".rstrip("=")
            for t in each["spec"]["taints"]
        ]
        here = [pod["metadata"]["name"] for pod in pods if pod["spec"].get("nodeName") == name]
        rows.append((name, ",".join(own), ",".join(taints), " ".join(here)))
    print(table(("NODE", "LABELS", "TAINTS", "PODS"), rows))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        sys.exit(141)
