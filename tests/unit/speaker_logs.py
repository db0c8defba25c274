"""Lines of a speaker's JSON log, and a log made of such lines."""

import json

CONFIG = {"controller": "ConfigReconciler"}
START, RELOAD = CONFIG | {"start reconcile": "/x"}, CONFIG | {"event": "force service reload"}
BAD = CONFIG | {"level": "error", "error": "bfd profiles section set"}
ADDRESS = {"ips": ["192.0.2.1"], "protocol": "layer2"}
LACK = ADDRESS | {"service": "apps/web", "localIfs": ["lo", "eth0"]}
ANNOUNCED = ADDRESS | {"event": "serviceAnnounced"}
UP = {"peer": "10.0.1.1", "event": "sessionUp"}
FAILED = {"peer": "10.0.1.1", "op": "connect", "error": "timeout"}
WITHDRAWN = {"event": "serviceWithdrawn", "ip": ["192.0.2.1"]}
PASS = {"controller": "ServiceReconciler - reprocessAll"}
PASS_BEGINS, PASS_ENDS = PASS | {"start reconcile": "a/b"}, PASS | {"end reconcile": "a/b"}
JOINED, LEFT = ({"node addr": "10.0.0.13", "node event": f"Node{e}"} for e in ("Join", "Leave"))


def log_of(*lines):
    return "\n".join(json.dumps(line, separators=(",", ":")) for line in lines)
