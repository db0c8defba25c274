"""`metallb-charm`: the charm's reports from the command line, without Juju. It never writes."""
