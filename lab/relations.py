"""A relation as the charm sees it. The other application is only its data."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Relation:
    """The two application databags."""

    endpoint: str
    number: int
    remote: str
    ours: dict[str, str] = field(default_factory=dict)
    theirs: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.endpoint}:{self.number}"

    @property
    def variables(self) -> dict[str, str]:
        """What Juju tells this relation's hooks."""
        return {
            "JUJU_RELATION": self.endpoint,
            "JUJU_RELATION_ID": str(self),
            "JUJU_REMOTE_APP": self.remote,
        }

    def commit(self, folder: Path) -> None:
        """Take in what a hook set, once it has succeeded."""
        written = folder / f"relation-set.{self}"
        if written.exists():
            for line in written.read_text().splitlines():
                merged = {**self.ours, **json.loads(line)}
                self.ours = {key: value for key, value in merged.items() if value}


def answers(relations: Sequence[Relation], application: str) -> dict[str, object]:
    """What the relation commands print, by the name of the file that they read it from."""
    found: dict[str, object] = {}
    for each in relations:
        siblings = [str(other) for other in relations if other.endpoint == each.endpoint]
        found[f"relation-ids.{each.endpoint}"] = siblings
        found[f"relation-list.{each}"] = [f"{each.remote}/0"]
        found[f"relation-get.{each}.{application}"] = each.ours
        found[f"relation-get.{each}.{each.remote}"] = each.theirs
    return found
