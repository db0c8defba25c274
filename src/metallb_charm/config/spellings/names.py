"""Kubernetes' rules for names. Each check returns what it was given."""

import re

from ...errors import Invalid
from ...words import quote

_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_DNS_NAME = re.compile(rf"{_DNS_LABEL}(?:\.{_DNS_LABEL})*")
_LABEL_PART = re.compile(r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)
_LABEL_RULE = (
    "up to 63 letters, digits, '-', '_' or '.', starting and ending with a letter or digit"
)


def _is_dns_name(text: str) -> bool:
    return len(text) <= 253 and bool(_DNS_NAME.fullmatch(text))


def object_name(text: str) -> str:
    """The name of a Secret, a PriorityClass or a custom resource."""
    if not _is_dns_name(text):
        raise Invalid(f"{quote(text)} is not a name; use lower-case letters, digits, '-' and '.'")
    return text


def namespace(text: str) -> str:
    """The name of a namespace."""
    if len(text) > 63 or not re.fullmatch(_DNS_LABEL, text):
        rule = "use up to 63 lower-case letters, digits and '-'"
        raise Invalid(f"{quote(text)} is not a namespace name; {rule}")
    return text


def label_key(text: str) -> str:
    """The key of a label, an annotation or a taint."""
    prefix, slash, last = text.rpartition("/")
    if not _LABEL_PART.fullmatch(last) or (slash and not _is_dns_name(prefix)):
        rule = f"use {_LABEL_RULE}, after an optional lower-case prefix/"
        raise Invalid(f"{quote(text)} is not a valid key; {rule}")
    return text


def label_value(text: str) -> str:
    """The value of a label or a taint."""
    if text and not _LABEL_PART.fullmatch(text):
        raise Invalid(f"{quote(text)} is not a valid value; use {_LABEL_RULE}")
    return text
