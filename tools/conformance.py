"""Hold the bundled manifests against MetalLB's official ones.

Lists every difference that could change behaviour, and exits with 1 if there is any.
"""

import argparse
import itertools
import os
import re
import shlex
import sys
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from metallb_charm import bundle
from metallb_charm.kube.objects import Obj, key
from metallb_charm.metallb import components
from metallb_charm.render import metrics

SETTING = "METALLB_OFFICIAL_MANIFESTS"  # a folder of <tag>/metallb-<backend>.yaml
_URL = "https://raw.githubusercontent.com/metallb/metallb/{}/config/manifests/{}"

# Prose and build marks, by the end of their path. A field that is merely called `description`
# or `message` has `properties` before it, and is compared.
_IGNORED = re.compile(
    r"(?<!\.properties)\.(description|deprecationWarning|creationTimestamp)$"
    r"|\.x-kubernetes-validations\[\]\.message$"
    r"|\.annotations\.controller-gen\.kubebuilder\.io/version$"
    r"|\.conversion\.webhook\.clientConfig\.caBundle$"  # deliberate: no placeholder
    r"|^\.metadata\.labels\.app\.kubernetes\.io/"  # kustomize's, which nothing selects by
    r"|\.annotations\.kubectl\.kubernetes\.io/default-container$"
)
# Values that mean the same as leaving the field out.
_DEFAULTS = {
    r"Probe\.(timeoutSeconds|successThreshold)$": 1,
    r"Probe\.periodSeconds$": 10,
    r"Probe\.failureThreshold$": 3,
    r"\.ports\[\]\.protocol$": "TCP",
    r"\.secret\.defaultMode$": 0o644,
    r"\.additionalPrinterColumns\[\]\.priority$": 0,
    r"\.x-kubernetes-list-type$": "atomic",
    r"\.required$": [],
    r"\.metadata\.(annotations|labels)$": {},
}
_KEYED_BY_NAME = re.compile(r"\.(versions|webhooks|containers|env|volumes|volumeMounts|subjects)$")
_ALWAYS_STARTED = ("zebra", "staticd", "mgmtd", "watchfrr")  # whatever FRR's `daemons` file says


def differences(ours: list[Obj], official: list[Obj]) -> list[str]:
    """Every difference between two manifests that could change behaviour."""
    one, other = ({str(key(obj)): _meaning(obj, "") for obj in each} for each in (ours, official))
    return list(_compare(one, other, ""))


def _meaning(value: Any, path: str) -> Any:
    if re.search(r"\.(myASN|peerASN)\.format$", path) and value == "int32":
        return "int64"  # deliberate: Kubernetes 1.36 refuses every peer under int32
    if path == ".rules":
        return _permissions(value)
    if path.startswith(".data.") and isinstance(value, str):
        return _file_meaning(path.removeprefix(".data."), value)
    if isinstance(value, dict):
        kept = {k: _meaning(v, f"{path}.{k}") for k, v in value.items()}
        return {k: v for k, v in kept.items() if _matters(f"{path}.{k}", v)}
    if isinstance(value, list):
        items = [_meaning(item, f"{path}[]") for item in value]
        if _KEYED_BY_NAME.search(path):
            return {item["name"]: item for item in items}
        return sorted(items) if path.endswith(".required") else items
    return value


def _file_meaning(name: str, text: str) -> Any:
    """Return what a file in a ConfigMap says, without its comments and layout."""
    if name.endswith(".yaml"):
        return yaml.safe_load(text)
    if name == "daemons":
        return _frr_daemons(text)
    if name in ("frr.conf", "vtysh.conf"):
        return [line.split() for line in text.splitlines() if re.match(r"\s*\w", line)]
    return text


def _matters(path: str, value: Any) -> bool:
    is_default = any(re.search(end, path) and value == usual for end, usual in _DEFAULTS.items())
    return not is_default and not _IGNORED.search(path)


def _frr_daemons(script: str) -> dict[str, list[str]]:
    """The settings of FRR's start script, less those of the daemons that it leaves off."""
    settings = dict(word.partition("=")[::2] for word in shlex.split(script, comments=True))
    off = {name for name, value in settings.items() if value == "no"} - set(_ALWAYS_STARTED)
    return {k: v.split() for k, v in settings.items() if k.removesuffix("_options") not in off}


def _permissions(rules: list[Obj]) -> dict[str, bool]:
    """What a role allows, however its rules are grouped."""
    granted = {
        each
        for rule in rules
        for each in itertools.product(
            rule["verbs"],
            rule.get("apiGroups", [""]),
            rule.get("resources", []) + rule.get("nonResourceURLs", []),
            rule.get("resourceNames", ["*"]),
        )
    }
    needed = (each for each in granted if each[3] == "*" or (*each[:3], "*") not in granted)
    return {"{} {}/{}/{}".format(*each): True for each in needed}


def _compare(ours: Any, official: Any, path: str) -> Iterator[str]:
    if isinstance(ours, dict) and isinstance(official, dict):
        for name in sorted(ours.keys() | official.keys()):
            here = f"{path}.{name}" if path else name
            if name not in official:
                yield f"{here}: only ours has it"
            elif name not in ours:
                yield f"{here}: only the official one has it: {official[name]!r:.200}"
            else:
                yield from _compare(ours[name], official[name], here)
    elif ours != official:
        yield f"{path}: ours is {ours!r:.200}, the official one {official!r:.200}"


def _official(source: str, backend: str) -> list[Obj]:
    file = f"metallb-{backend}.yaml"
    local = Path(os.environ.get(SETTING, "."), source, file)
    if Path(source).is_file() or local.is_file():
        text = (Path(source) if Path(source).is_file() else local).read_text("utf-8")
    elif re.fullmatch(r"v[0-9][\w.-]*", source):
        with urllib.request.urlopen(_URL.format(source, file), timeout=30) as response:  # noqa: S310
            text = response.read().decode()
    else:
        raise FileNotFoundError("it is neither a file nor a tag such as v0.16.1")
    return [obj for obj in yaml.safe_load_all(text) if obj]


def _checks(sources: list[str]) -> Iterator[tuple[str, str]]:
    """A file once, and a tag for each backend. A new tag has the newest release's backends."""
    for source in sources:
        like = source if source in bundle.releases() else list(bundle.releases())[-1]
        backends = ["native"] if Path(source).is_file() else bundle.backends(like)
        yield from ((source, backend) for backend in backends)


def main() -> int:
    """Compare each source with the bundled release of its version, or else with the newest."""
    parser = argparse.ArgumentParser(prog="./dev conformance", description=__doc__)
    parser.add_argument("sources", nargs="*", metavar="PATH_OR_TAG", help="default: all bundled")
    releases = list(bundle.releases())
    differs = False
    for source, flavour in _checks(parser.parse_args().sources or releases):
        try:
            official = _official(source, flavour)
        except (OSError, yaml.YAMLError) as error:
            print(f"cannot read {source}: {error}; see {SETTING}", file=sys.stderr)
            return 2
        release = next((r for r in releases if f"controller:{r}'" in repr(official)), releases[-1])
        backend = components.find(official, components.SPEAKER).backend
        if backend not in bundle.backends(release):
            print(
                f"{source} has the backend {backend}, which {release} lacks here", file=sys.stderr
            )
            return 2
        found = differences(bundle.objects(release, backend), official)
        print(f"bundled {release} ({backend}) against {source}: {len(found) or 'no'} differences")
        print("".join(f"  {line}\n" for line in found), end="")
        added = metrics.additions(bundle.objects(release, backend), "metallb-system")
        print(f"  deliberate additions, for scraping: {', '.join(str(key(obj)) for obj in added)}")
        differs |= bool(found)
    return int(differs)


if __name__ == "__main__":
    raise SystemExit(main())
