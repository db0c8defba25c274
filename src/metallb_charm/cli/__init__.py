"""`metallb-charm`: the charm's answers, before the charm is deployed. It never writes."""
