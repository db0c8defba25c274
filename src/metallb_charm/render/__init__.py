"""`Config` to objects. No cluster is involved."""

from .desired import Desired, render

__all__ = ["Desired", "render"]
