"""YAML that kubectl, Juju and the charm all read as it was meant."""

import json
from collections.abc import Sequence
from typing import Any

import yaml


def as_yaml(documents: Sequence[Any]) -> str:
    """One document for each value, with keys in their own order."""
    # Through JSON, so that a value that two objects share does not become a YAML alias.
    plain = json.loads(json.dumps(documents))
    return yaml.dump_all(plain, Dumper=_Dumper, sort_keys=False, width=1000)


class _Dumper(yaml.SafeDumper):
    """Also quotes `y`, `1e3` and `0o7`, which PyYAML takes for text and kubectl does not."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        is_unclear = data.lower() in ("y", "n") or data[:1] in tuple("+-.0123456789")
        style = '"' if is_unclear and not data.startswith("--") else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, "|" if "\n" in data else style)


_Dumper.add_representer(str, _Dumper.represent_str)
