"""ops.manifest as it comes: apply everything, then ask Collector what is unready."""

import ops
from ops.manifests import Collector, Manifests


class Stock(Manifests):
    """The manifest in `upstream/`, unpatched."""

    @property
    def config(self) -> dict[str, str]:
        """No settings."""
        return {}


class StockCharm(ops.CharmBase):
    """Does the same in every hook."""

    def __init__(self, framework: ops.Framework) -> None:
        super().__init__(framework)
        manifests = Stock("metallb", self.model, "upstream")
        manifests.apply_resources(*manifests.resources)
        self.unit.status = ops.ActiveStatus(", ".join(Collector(manifests).unready))


if __name__ == "__main__":
    ops.main(StockCharm)
