"""Everything that the MetalLB charm does apart from talking to Juju. CONTRIBUTING.md has a map."""

__version__ = "4.0.0"
