"""`list-images`."""

from ..render import Desired
from .layout import Report


def report(desired: Desired) -> Report:
    """The images that the config needs, one a line."""
    images = desired.images
    return Report("\n".join(images), {"count": len(images), "images": images})
