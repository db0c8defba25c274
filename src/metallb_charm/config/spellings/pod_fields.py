"""The fields of a pod, in Kubernetes' own YAML. A map of text may also be written `a=b c=d`."""

import re
from collections.abc import Iterator
from string import ascii_letters

from ...errors import Invalid
from ...kube.objects import Obj
from ...kube.quantities import amount
from ...kube.scheduling import PREFERRED, REQUIRED
from ...redact import looks_secret
from ...words import Guess, quote, suggestion
from . import names, shorthand
from .schema import TEXT, TEXT_MAP, conform, list_of, one_of, record

MAX_ANNOTATION_BYTES = 256 * 1024
_SEPARATORS = re.compile(r"[\s,;]*")
_PAIR_KEY = rf"(?:{shorthand.QUOTED}|[^\s,;=]+)"
# After a space, `a= b=c` starts a new pair, while `a= b` gives a value.
_PAIR = re.compile(
    rf"({_PAIR_KEY})\s*==?(?:\s+(?!\s|{_PAIR_KEY}\s*=))?({shorthand.QUOTED}|[^\s,;]*)(?=[\s,;]|$)"
)
_WHOLE_PAIR = re.compile(rf"({shorthand.QUOTED})(?=\s*(?:[,;]|$)|\s+[^\s=])")


def labels(text: str) -> dict[str, str]:
    return _check_labels(_read_pairs(text, "write key=value"))


def selector(text: str) -> dict[str, str]:
    """Read a node selector, as `a=b c=d` or a YAML map: the labels that a node must have."""
    fix = "write key=value, or use speaker-affinity or controller-affinity"
    return _check_labels(_read_pairs(text, fix))


def annotations(text: str) -> dict[str, str]:
    """Read annotations, whose values may be any text."""
    pairs = _read_pairs(text, "write key=value, or a YAML map for values with spaces or commas")
    if sum(len(f"{key}{value}".encode()) for key, value in pairs.items()) > MAX_ANNOTATION_BYTES:
        raise Invalid("is over Kubernetes' limit of 256 KiB for annotations", "shorten it")
    return {names.label_key(key): value for key, value in pairs.items()}


def affinity(text: str) -> Obj:
    return dict(conform(shorthand.as_yaml(text) or {}, _AFFINITY))


def topology_spread(text: str) -> list[Obj]:
    """Read `topologySpreadConstraints`. A single constraint needs no list around it."""
    value = shorthand.as_yaml(text) or []
    return list(conform([value] if isinstance(value, dict) else value, list_of(_SPREAD)))


def resources(text: str) -> Obj:
    """Read a container's requests and limits."""
    return dict(conform(shorthand.as_yaml(text) or {}, _RESOURCES))


def _read_pairs(text: str, fix: str) -> dict[str, str]:
    """Read a map of text from YAML or from `key=value` pairs. `fix` is the advice in an error."""
    value = shorthand.or_yaml(text)
    if isinstance(value, dict):
        return dict(conform(value, TEXT_MAP))
    if isinstance(value, list):
        if not all(isinstance(item, str) for item in value):
            raise Invalid("is a list of maps or lists", fix)
        value = "\n".join(value)
    pairs: dict[str, str] = {}
    for line in shorthand.lines(value):
        for key, item in _scan_pairs(line, fix):
            if pairs.setdefault(key, item) != item:
                both = f", as {quote(pairs[key])} and {quote(item)}"
                shown = "" if looks_secret({key: [pairs[key], item]}) else both
                raise Invalid(f"{quote(key)} is given twice{shown}", "keep one")
    return pairs


def _scan_pairs(line: str, fix: str) -> Iterator[tuple[str, str]]:
    """Yield each pair in the line. Quotes may stand around a key, a value or a whole pair."""
    position = 0
    while (gap := _SEPARATORS.match(line, position)) and gap.end() < len(line):
        position = gap.end()
        if whole := _WHOLE_PAIR.match(line, position):
            pair = _PAIR.fullmatch(whole[1][1:-1].strip())
        else:
            pair = _PAIR.match(line, position)
        if not pair or pair[1].endswith(("!", "<", ">")):
            raise Invalid(f"{quote(line[position:])} is not a pair", fix)
        yield shorthand.unquote(pair[1]), shorthand.unquote(pair[2])
        position = (whole or pair).end()


def _check_labels(pairs: dict[str, str]) -> dict[str, str]:
    return {names.label_key(key): names.label_value(value, key) for key, value in pairs.items()}


def _check_requirement(requirement: Obj) -> Obj:
    """Check that a `matchExpressions` entry has the values that its operator needs."""
    operator, values = requirement["operator"], requirement.get("values", [])
    if operator in ("In", "NotIn") and not values:
        raise Invalid(f"{operator} needs values", "add some")
    if operator in ("Exists", "DoesNotExist") and values:
        raise Invalid(f"{operator} takes no values", "remove them, or use In")
    is_number = len(values) == 1 and re.fullmatch(r"[0-9]{1,18}", values[0])
    if operator in ("Gt", "Lt") and not is_number:
        raise Invalid(f"{operator} needs exactly one whole number in values")
    return requirement


def _check_match_field(requirement: Obj) -> Obj:
    if len(requirement["values"]) != 1:
        raise Invalid("matchFields takes exactly one value", "use a term for each node")
    return requirement


def _check_term(term: Obj) -> Obj:
    if not any(term.values()):
        raise Invalid("an empty term matches no node", "fill it in or remove it")
    return term


def _check_amounts(amounts: Obj) -> Obj:
    """Check resource names and quantities, and refuse likely slips of unit such as `cpu: 100M`."""
    for name, text in amounts.items():
        if name not in _RESOURCE_NAMES and "/" not in name and not name.startswith("hugepages-"):
            raise Invalid(f"{quote(name)} is not a resource", suggestion(name, _RESOURCE_NAMES))
        if (size := amount(text)) is None:
            fault = f"{name[:64]} {quote(text)} is not a quantity"
            raise Invalid(fault, "write it like 100m or 64Mi")
        number, unit = text.rstrip(ascii_letters), text.lstrip("+.0123456789")
        if name == "cpu" and unit in ("M", "Mi"):
            raise Invalid(f"cpu {text} is millions of cores", Guess(f"did you mean {number}m?"))
        if name in _IN_BYTES and unit in ("", "m", "u", "n") and 0 < size < 2**20:
            raise Invalid(
                f"{name} {text} is {size.normalize():f} bytes", Guess(f"did you mean {number}Mi?")
            )
    return amounts


def _check_resources(parts: Obj) -> Obj:
    """Refuse a request above its limit, and drop an empty `requests` or `limits`."""
    for name, limit in parts.get("limits", {}).items():
        request = parts.get("requests", {}).get(name, "0")
        if (amount(request) or 0) > (amount(limit) or 0):
            raise Invalid(f"requests.{name[:64]} {request} is above its limit {limit}", "lower it")
    return {name: amounts for name, amounts in parts.items() if amounts}


def _requirements(*operators: str) -> Obj:
    """Return the schema of `matchExpressions` with these operators."""
    values = list_of({**TEXT, "check": names.label_value})
    fields = {"key": _KEY, "operator": one_of(*operators), "values": values}
    return list_of(record(required=("key", "operator"), check=_check_requirement, **fields))


def _preferences(field: str, term: Obj) -> Obj:
    """Return the schema of a list of weighted affinity terms."""
    weight = {"type": "integer", "minimum": 1, "maximum": 100}
    fields = {"weight": weight, field: term}
    return list_of(record(required=tuple(fields), **fields))


def _rules(required: Obj, preferred: Obj) -> Obj:
    """Return the schema of one type of affinity, with its required and its preferred rules."""
    return {"type": "object", "properties": {REQUIRED: required, PREFERRED: preferred}}


_KEY: Obj = {**TEXT, "check": names.label_key}
_POSITIVE: Obj = {"type": "integer", "minimum": 1, "maximum": 2**31 - 1}
_SET_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
LABELS: Obj = {**TEXT_MAP, "check": _check_labels}
LABEL_SELECTOR = record(matchLabels=LABELS, matchExpressions=_requirements(*_SET_OPERATORS))
_NODE_TERM = record(
    matchExpressions=_requirements(*_SET_OPERATORS, "Gt", "Lt"),
    matchFields=list_of(
        record(
            key=one_of("metadata.name"),
            operator=one_of("In", "NotIn"),
            values=list_of({**TEXT, "check": names.object_name}),
            required=("key", "operator", "values"),
            check=_check_match_field,
        )
    ),
    check=_check_term,
)
_POD_TERM = record(
    topologyKey=_KEY,
    labelSelector=LABEL_SELECTOR,
    namespaceSelector=LABEL_SELECTOR,
    namespaces=list_of({**TEXT, "check": names.namespace}),
    matchLabelKeys=list_of(_KEY),
    mismatchLabelKeys=list_of(_KEY),
    required=("topologyKey",),
)
_POD_RULES = _rules(list_of(_POD_TERM), _preferences("podAffinityTerm", _POD_TERM))
_NODE_RULES = _rules(
    record(nodeSelectorTerms=list_of(_NODE_TERM, 1), required=("nodeSelectorTerms",)),
    _preferences("preference", _NODE_TERM),
)
_AFFINITY = record(nodeAffinity=_NODE_RULES, podAffinity=_POD_RULES, podAntiAffinity=_POD_RULES)
_SPREAD = record(
    maxSkew=_POSITIVE,
    minDomains=_POSITIVE,
    topologyKey=_KEY,
    whenUnsatisfiable=one_of("DoNotSchedule", "ScheduleAnyway"),
    labelSelector=LABEL_SELECTOR,
    matchLabelKeys=list_of(_KEY),
    nodeAffinityPolicy=one_of("Honor", "Ignore"),
    nodeTaintsPolicy=one_of("Honor", "Ignore"),
    required=("maxSkew", "topologyKey", "whenUnsatisfiable"),
)
_IN_BYTES = ("memory", "ephemeral-storage")
_RESOURCE_NAMES = ("cpu", *_IN_BYTES)
_AMOUNTS: Obj = {**TEXT_MAP, "check": _check_amounts}
_RESOURCES = record(requests=_AMOUNTS, limits=_AMOUNTS, check=_check_resources)
