"""Parsers for the short options: names, keywords, address ranges and the image registry."""

import re
from itertools import pairwise
from string import digits

from ... import bundle
from ...documents import BOOLEANS
from ...errors import Invalid
from ...metallb.addresses import Range, parse_range
from ...metallb.components import FRR_K8S, NATIVE
from ...words import quote
from . import names, shorthand
from .schema import keyword

LOG_LEVELS = ("all", "debug", "info", "warn", "error", "none")
_VERSION = r"v0\.[1-9][0-9]\.(0|[1-9][0-9]{0,2})"
_HOST = r"(?:[a-z0-9][-a-z0-9.]*|\[[0-9a-f:]+\])(?::[0-9]{1,5})?"
_PATH = r"(?:/[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*)*"
_LOGIN = re.compile(r"(?:^|[\s,;])[\w$+-]+:(?!//|[0-9]\w{0,4}\b)\S")  # user:password, not host:port


def boolean(text: str) -> bool:
    return BOOLEANS[keyword(shorthand.word(text), list(BOOLEANS))]


def namespace(text: str) -> str:
    return names.namespace(shorthand.word(text))


def release(text: str) -> str:
    """Read a bundled release, or another patch release of the same minor version."""
    wanted = "v" + shorthand.word(text).lower().removeprefix("v")
    if re.fullmatch(_VERSION, wanted) and bundle.manifest_for(wanted):
        return wanted
    for row in bundle.releases().values():
        if re.fullmatch(_VERSION, wanted) and wanted.startswith(row["fits_from"].rstrip(digits)):
            fix = f"use {row['fits_from']} or later, or set manifest-override"
            raise Invalid(f"{wanted} cannot run with the bundled manifest", fix)
    fix = f"use one of {', '.join(bundle.releases())}, or set manifest-override"
    raise Invalid(f"{quote(text.strip())} is not bundled", fix)


def log_level(text: str) -> str:
    word = shorthand.word(text)
    return keyword("warn" if word.lower() == "warning" else word, LOG_LEVELS)


def bgp_backend(text: str) -> str:
    """Read the name of a bundled BGP backend. The Helm chart spells one of them `frrk8s`."""
    word = shorthand.word(text).lower()
    if word == "frr":
        raise Invalid("frr is not bundled", "use frr-k8s, or manifest-override=@metallb-frr.yaml")
    return keyword(FRR_K8S if word in ("frrk8s", "frr_k8s") else word, (NATIVE, FRR_K8S))


def object_name(text: str) -> str:
    """Read one object's name, or nothing."""
    word = shorthand.word(shorthand.items(text))
    return names.object_name(word) if word else ""


def object_names(text: str) -> tuple[str, ...]:
    """Read the names of several Secrets."""
    words = shorthand.words(shorthand.items(text))
    if re.search("[:@=$]", "".join(words)):  # not echoed, since it may be user:password
        raise Invalid("takes names of Secrets, not a login", "see `kubectl create secret`")
    return tuple(dict.fromkeys(map(names.object_name, words)))


def load_balancer_class(text: str) -> str:
    """Read a Service's `loadBalancerClass`, or nothing."""
    word = shorthand.word(text)
    return names.label_key(word) if word else ""


def interfaces(text: str) -> tuple[str, ...]:
    words = shorthand.words(shorthand.items(text))
    for name in words:
        if not re.fullmatch(r"[\w.@+-]{1,15}", name, re.ASCII):
            fix = "give exact names of up to 15 characters, such as eth0"
            raise Invalid(f"{quote(name)} is not an interface name", fix)
    return tuple(dict.fromkeys(words))


def registry(text: str) -> str:
    """Read `host[:port][/path]`, or nothing."""
    if "@" in text or _LOGIN.search(text):  # not echoed, since it may hold a password
        raise Invalid("must not hold credentials or a digest", "use image-pull-secrets to log in")
    word = re.sub(r"(?i)^https?://", "", shorthand.word(text)).rstrip("/")
    host, slash, path = word.partition("/")
    word = host.lower() + slash + path
    if word and (len(word) > 200 or not re.fullmatch(_HOST + _PATH, word)):
        raise Invalid(f"{quote(word)} is not a registry", "write host, host:port or host:port/path")
    return word


def secret_uri(text: str) -> str:
    """Read the URI of a Juju secret, or nothing."""
    if text and not re.fullmatch(r"secret:[-/\w]{1,100}", text.strip(), re.ASCII):
        # Not echoed, since it may be the password itself.
        raise Invalid("must be the secret: URI that `juju add-secret` prints")
    return text.strip()


def address_ranges(text: str) -> tuple[Range, ...]:
    """Read a list of ranges that do not overlap."""
    # A line that ends in `::` is an IPv6 address, not a YAML key.
    is_yaml = not re.match(r"\s*[0-9A-Fa-f:]*::(\s|$)", "\n".join(shorthand.lines(text)))
    lines = shorthand.lines(shorthand.items(text) if is_yaml else text)
    tight = (re.sub(" ?[-\u2013] ?", "-", " ".join(line.split())) for line in lines)
    ranges = tuple(parse_range(word) for word in shorthand.words("\n".join(tight)))
    for lower, upper in pairwise(sorted(ranges)):
        if lower.overlaps(upper):
            raise Invalid(f"{lower.text} overlaps {upper.text}", "list each address once")
    return ranges
