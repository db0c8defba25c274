"""A real Kubernetes control plane on loopback, with the charm's hooks as real processes.

Only kubelets, MetalLB's webhook and Juju's hook commands are stand-ins.
"""
