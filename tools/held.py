"""Hooks under a hold, which run the guards every time, with a speaker on every node."""

import sys
from collections.abc import Callable, Mapping
from functools import partial

from lab.hooks import Run
from lab.juju import Application

from .crowd import CONFIG

SERVICES_PER_NODE = 4
_UNADVERTISED = {
    "iprange": "",
    "network-config": """{apiVersion: metallb.io/v1beta1, kind: IPAddressPool,
        metadata: {name: net-metallb}, spec: {addresses: [198.18.0.0/16]}}""",
}
_SILENCED = "last announcer"
_ALL_BUT_ONE = "198.18.0.0-198.18.199.99,198.18.199.101-198.18.255.255"
# Each job's new config, and the words that its status must have.
_CONFIGS: dict[str, tuple[Mapping[str, str], str]] = {
    "no hold": ({}, "active"),
    "held: no node fits": ({"speaker-node-selector": "zone=z"}, "no node"),
    "held: one address would be lost": ({"iprange": _ALL_BUT_ONE}, "take the address"),
    "held: all addresses would be lost": ({"iprange": "198.19.0.0/16"}, "take the address"),
    "held: Services would be silenced": (_UNADVERTISED, _SILENCED),
    "held: the same, and speakers move": (
        _UNADVERTISED | {"speaker-node-selector": "zone=a", "log-level": "debug"},
        _SILENCED,
    ),
    "refused: no such priority class": ({"speaker-priority-class": "none"}, "does not exist"),
}


def jobs(app: Application) -> dict[str, Callable[[], Run]]:
    """An idle update-status, and one under each hold."""

    def hook(options: Mapping[str, str], expected: str) -> Run:
        app.options = {**CONFIG, **options}
        run = app.hook()
        if run.writes or expected not in " ".join(app.status):
            sys.exit(f"the hook did something else, so its time would mean nothing: {app.status}")
        return run

    return {name: partial(hook, *config) for name, config in _CONFIGS.items()}
