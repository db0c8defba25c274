"""Parsers from an option's text to its value.

Each accepts the usual spellings from kubectl, Helm values and other charms, and raises Invalid for
anything else.
"""
