"""Helm, as the yardstick of the benchmarks."""

import subprocess
from collections.abc import Mapping

import yaml

from lab import binaries
from lab.cluster import Cluster
from metallb_charm import config
from metallb_charm.ownership import Owner
from metallb_charm.render import Desired, render

Options = Mapping[str, str]


def rendered(options: Options) -> Desired:
    return render(config.parse(options), Owner("net", "metallb"))


class Helm:
    """A release of what the charm would install."""

    def __init__(self, lab: Cluster) -> None:
        self._lab, self._chart = lab, lab.plane.folder / "chart"
        self._program = binaries.helm()
        (self._chart / "templates").mkdir(parents=True)
        (self._chart / "Chart.yaml").write_text("{apiVersion: v2, name: metallb, version: 1.0.0}")

    def write(self, options: Options) -> None:
        objects = rendered(options).manifest
        (self._chart / "templates/all.yaml").write_text(yaml.safe_dump_all(objects))

    def upgrade(self) -> None:
        command = ["upgrade", "--install", "--wait", "metallb", str(self._chart)]
        variables = {"KUBECONFIG": str(self._lab.api.kubeconfig), "HOME": str(self._chart.parent)}
        subprocess.run([self._program, *command], env=variables, check=True, capture_output=True)
