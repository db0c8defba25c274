"""Turns a `Config` into Kubernetes objects, without reading the cluster.

The charm exists to put a node selector and tolerations on MetalLB's pods. That is the ops.manifest
Patch `NodeSelectorAndTolerations` in patches.py: start there.

`render` (desired.py) runs every Patch and returns a `Desired`. From that, change/wanted.py makes a
Plan, change/stages.py orders the writes, and change/execute.py sends them to the API server.
src/charm.py starts all that through `flows.reconcile`, and change/converge.py is its loop.
"""

from .desired import Desired, Surroundings, render

__all__ = ["Desired", "Surroundings", "render"]
