"""Text to a frozen `Config`."""

from .options import Config, from_map, parse, trial

__all__ = ["Config", "from_map", "parse", "trial"]
