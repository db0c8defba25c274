"""Kubernetes' rules for names. Each check returns its text unchanged, or raises Invalid."""

import re

from ...errors import Invalid
from ...redact import masked
from ...words import quote

_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_DNS_NAME = re.compile(rf"{_DNS_LABEL}(?:\.{_DNS_LABEL})*")
_LABEL_PART = re.compile(r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)
_LABEL_RULE = "up to 63 of A-Z a-z 0-9, with - _ . only inside"


def _is_dns_name(text: str) -> bool:
    return len(text) <= 253 and bool(_DNS_NAME.fullmatch(text))


def object_name(text: str) -> str:
    """Check the name of a Secret, a PriorityClass or a custom resource."""
    if not _is_dns_name(text):
        raise Invalid(f"{quote(text)} is not a name", "use lower-case a-z 0-9 - .")
    return text


def namespace(text: str) -> str:
    if len(text) > 63 or not re.fullmatch(_DNS_LABEL, text):
        raise Invalid(f"{quote(text)} is not a namespace name", "use up to 63 lower-case a-z 0-9 -")
    return text


def label_key(text: str) -> str:
    """Check the key of a label, an annotation or a taint."""
    prefix, slash, last = text.rpartition("/")
    if not _LABEL_PART.fullmatch(last):
        raise Invalid(f"{quote(text)} is not a valid key", f"use {_LABEL_RULE}")
    if slash and not _is_dns_name(prefix):
        raise Invalid(f"{quote(text)} is not a valid key", "before / put a lower-case domain")
    return text


def label_value(text: str, key: str = "") -> str:
    """Check the value of a label or a taint. A refusal hides it if its key suggests a secret."""
    if text and not _LABEL_PART.fullmatch(text):
        raise Invalid(f"{quote(masked(text, (key,)))} is not a valid value", f"use {_LABEL_RULE}")
    return text
