"""`metallb-charm import`: the config that keeps an existing MetalLB as it is."""
