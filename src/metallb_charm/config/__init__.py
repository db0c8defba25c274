"""Parses the text of the charm's options into a frozen `Config`. Start at `options.parse`."""

from .options import Config, from_map, parse, trial

__all__ = ["Config", "from_map", "parse", "trial"]
