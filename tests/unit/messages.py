"""Every problem that can become a status, filled in with long, realistic names."""

import ast
import string
from itertools import product

from lab.hooks import CHECKOUT
from metallb_charm import catalogue
from metallb_charm.errors import Obstacle

NODE = "ip-10-128-42-117.eu-central-1.compute.internal"
# What stands for an expression that has this word in it. The first that matches counts.
NAMES = {
    "application": "metallb-ingress",
    "app.name": "metallb-ingress",
    "uri": "secret:cs7vqcnmp25c77o5h2ig",
    "node": NODE,
    "namespace": "metallb-system",
    "option": "speaker-node-selector",
    "resource": "requests.memory",
    "total": "1073741824",
    "release": "v0.13.10",
    "running": "v0.13.10",
    "address": "2001:db8:85a3::8a2e:370:7334",
    "service": "ingress-nginx/ingress-nginx-controller",
    "len(": "1000",
    "port": "7946",
    "kind": "DaemonSet",
    "workload": "controller",
}
OTHER_NAME = "production-ingress-public"
DETAIL = "some words of MetalLB's; or of the scheduler's, " * 6
# Which argument is the fault. The fix follows it.
_CARRIERS = {"Blocked": 0, "Waiting": 0, "Invalid": 0, "Refused": 0, "Missing": 0, "ConfigError": 1}


def of_catalogue(*topics):
    for entry in (entry for topic in topics for entry in catalogue.TOPICS[topic]):
        template = string.Formatter().parse(f"{entry.fault} {entry.fix}")
        names = {field: name_for(field) for _, field, _, _ in template if field}
        if entry is catalogue.CRASH_LOOP:
            names["pod"] = "-n metallb-system frr-k8s-daemon-x7k2p -c frr-metrics"
        yield entry.problem(names.pop("subjects", ""), detail=DETAIL, **names)


def of_obstacles():
    """Each with its place. The command's own are left out, since a terminal does not cut them."""
    for path in sorted(CHECKOUT.glob("src/**/*.py")):
        if "cli" not in path.parts:
            yield from _in_module(path.name, ast.parse(path.read_text()))


def _in_module(name, module):
    constants = _assignments(module.body)
    for function in (node for node in ast.walk(module) if isinstance(node, ast.FunctionDef)):
        known = constants | _assignments(ast.walk(function))
        for call in (node for node in ast.walk(function) if isinstance(node, ast.Call)):
            carrier = getattr(call.func, "id", "")
            start = "network-config: " * (carrier in ("ConfigError", "Invalid"))
            parts = call.args[_CARRIERS[carrier] :] if carrier in _CARRIERS else []
            for fault, *fix in product(*(_texts(part, known) for part in parts)) if parts else ():
                yield (
                    f"{name}:{call.lineno}",
                    catalogue.problem_from_obstacle(Obstacle(start + fault, *fix)),
                )


def _assignments(statements):
    found = {}
    for statement in (each for each in statements if isinstance(each, ast.Assign)):
        target, value = statement.targets[0], statement.value
        are_tuples = isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple)
        pairs = zip(target.elts, value.elts, strict=False) if are_tuples else [(target, value)]
        for name, given in pairs:
            if isinstance(name, ast.Name) and _is_text(given):
                found.setdefault(name.id, []).append(given)
    return found


def _is_text(node):
    if isinstance(node, ast.IfExp):
        return _is_text(node.body)
    return isinstance(node, ast.JoinedStr) or isinstance(getattr(node, "value", None), str)


def _texts(node, known):
    """Each text that an expression can stand for."""
    if isinstance(node, ast.Constant):
        return [str(node.value)]
    if isinstance(node, ast.FormattedValue):
        return _texts(node.value, known)
    if isinstance(node, ast.IfExp):
        return _texts(node.body, known) + _texts(node.orelse, known)
    if isinstance(node, ast.JoinedStr | ast.BinOp):
        parts = node.values if isinstance(node, ast.JoinedStr) else [node.left, node.right]
        return list(map("".join, product(*(_texts(part, known) for part in parts))))
    if isinstance(node, ast.Name) and node.id in known:
        rest = {name: values for name, values in known.items() if name != node.id}
        return [text for value in known[node.id] for text in _texts(value, rest)]
    return [name_for(ast.unparse(node))]


def name_for(expression):
    return next((name for word, name in NAMES.items() if word in expression.lower()), OTHER_NAME)
