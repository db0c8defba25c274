"""`Config` to objects. No cluster is involved."""

from .desired import Desired, Surroundings, render

__all__ = ["Desired", "Surroundings", "render"]
