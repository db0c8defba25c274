"""YAML and JSON, read within limits and without guessing at types.

`yaml.safe_load` turns `no` into False and `010` into 8, keeps the last of two equal keys, and
has no bound on nesting or aliases. So the tree is built here, from PyYAML's event stream.
"""

import copy
import json
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import yaml

from .errors import Invalid
from .redact import up_to_secret
from .words import cut

Path = tuple[str | int, ...]  # the keys and indexes that lead to a value
MAX_BYTES = 2**20
MAX_DEPTH = 50
MAX_ALIAS_COST = 2**20  # characters that all aliases together may expand to
_NODE_COST = 16  # so that a flood of empty nodes is bounded too
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
_LOOKALIKES = (("\t", "tabs"), ("\u00a0", "no-break spaces"))
_SURROGATES = re.compile(r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.IGNORECASE)
_SEPARATE = "put a line of --- between two documents"
PASSWORD = "password"  # noqa: S105 - the name of a field
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Plain(str):
    """An unquoted scalar: still the typed text, until a schema says what type it has."""

    __slots__ = ()


def is_null(value: object) -> bool:
    """Return whether YAML would read the value as null."""
    return value is None or (isinstance(value, Plain) and value in _NULLS)


def as_kubernetes_reads(text: str) -> object:
    """Type an unquoted scalar as kubectl would, for manifests, which come without a schema."""
    if text in _NULLS:
        return None
    if text.lower() in BOOLEANS:
        return BOOLEANS[text.lower()]
    if re.fullmatch(r"0[0-7]{1,20}", text):
        return int(text, 8)
    if re.fullmatch(r"-?[0-9]{1,20}", text):
        return int(text)
    return float(text) if re.fullmatch(r"-?[0-9]{1,20}\.[0-9]+", text) else text


def clean(text: str, limit: int | None = MAX_BYTES) -> str:
    """Undo what editors add: a byte-order mark, CRLF, common indentation and a code fence."""
    try:
        size = len(text.encode())
    except UnicodeError:
        raise Invalid("is not valid Unicode", "save it as UTF-8") from None
    if limit and size > limit:
        raise Invalid(f"is {size} bytes long", "shorten it to 1 MiB")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    text = textwrap.dedent(text)
    fenced = re.fullmatch(r"```\w*\n(.*\n)```", text.strip(), re.DOTALL)
    return f"\n{fenced[1]}" if fenced else text  # lines keep their numbers


def load_all(
    text: str, scalar: Callable[[str], object] = Plain, *, last_wins: bool = False
) -> list[Any]:
    """Read every document that is not empty. A repeated key is an error, unless the last wins."""
    if re.match(r'\s*[\[{]\s*["{]', text):  # JSON may escape an emoji in a way that YAML cannot
        text = _SURROGATES.sub(lambda match: dump(json.loads(f'"{match[0]}"'))[1:-1], text)
    events = yaml.parse(str(text), Loader=_LOADER)
    builder = _Builder(events, scalar, last_wins=last_wins)
    try:
        documents = [
            builder.build(next(events), ())
            for event in events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
    except yaml.MarkedYAMLError as error:
        if "nesting" in str(error.problem):  # libyaml reads ahead, and met its own limit first
            _check_depth(MAX_DEPTH + 1)
        # Not str(error): that quotes the line, and the line may hold a password.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        nearby = "".join(text.split("\n")[max(line - 2, 0) : line])
        fault = f"line {line} is not valid YAML"
        for character, name in _LOOKALIKES:
            if character in nearby:
                raise Invalid(fault, f"replace the {name} with spaces") from None
        cause = str(error.problem).removesuffix(" in this context")
        raise Invalid(f"{fault} ({cause})", "check indents and quotes") from None
    except (yaml.YAMLError, UnicodeError):
        raise Invalid("holds a control character", "save it as plain UTF-8 text") from None
    return [document for document in documents if not is_null(document)]


def load(text: str) -> Any:
    """Read a single YAML document, or return None if the text is empty."""
    documents = load_all(text)
    if len(documents) > 1:
        raise Invalid("holds several YAML documents", "join them into one")
    return documents[0] if documents else None


def flatten(documents: Sequence[Any]) -> Iterator[Any]:
    """Yield the documents, with the items of a YAML list or of kubectl's `List` in its place."""
    for document in documents:
        if isinstance(document, dict) and str(document.get("kind")).endswith("List"):
            if "items" not in document:
                raise Invalid("holds a List without `items`", "check its spelling")
            document = document["items"]
        if isinstance(document, list):
            yield from flatten(document)
        elif not is_null(document):
            yield document


def as_text(value: Any) -> str:
    """Return a loaded value as an option's text: text stays, and the rest becomes YAML."""
    if is_null(value):
        return ""
    return str(value) if isinstance(value, str) else dump(value)


def dump(value: Any) -> str:
    """Write a loaded value back as text that loads to the same value."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{dump(str(k))}: {dump(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(dump, value)) + "]"
    if isinstance(value, Plain) and re.fullmatch(r"(-?[\w.~]+)?", value):
        return value
    # json.dumps leaves some control characters that YAML refuses.
    text = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)


def where(path: Sequence[str | int]) -> str:
    """Spell a path as `spec.addresses[0]`. Stop at `password`: later keys may be part of it."""
    if PASSWORD in path:
        path = path[: path.index(PASSWORD) + 1]
    steps = (
        f"[{step}]" if isinstance(step, int) else f".{cut(up_to_secret(step), 64)}" for step in path
    )
    # An affinity's field names alone would fill a status.
    spelled = "".join(steps).replace("DuringSchedulingIgnoredDuringExecution", "*")
    return spelled.removeprefix(".") or "the value"


class _Builder:
    """Builds dicts, lists and scalars from PyYAML's events, within the depth and alias limits."""

    def __init__(
        self, events: Iterator[Any], scalar: Callable[[str], object], *, last_wins: bool
    ) -> None:
        self._events = events
        self._scalar = scalar
        self._last_wins = last_wins
        self._anchors: dict[str, Any] = {}
        self._alias_cost = 0

    def build(self, event: Any, path: Path) -> Any:
        """Return the value that starts with this event, consuming the events of its children."""
        _check_depth(len(path))
        if isinstance(event, yaml.AliasEvent):
            return self._expand(event, path)
        if event.tag and not event.tag.endswith((":str", ":map", ":seq")):
            raise Invalid(f"{where(path)} starts with a YAML tag (!)", "remove it or add quotes")
        if event.anchor and _is_empty(event) and path[-1:] == (PASSWORD,):
            raise Invalid(
                f"{where(path)} starts with &, which YAML takes for an anchor", "quote it"
            )
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or event.tag else self._scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.append(self.build(item, (*path, len(value))))
        else:
            value = self._mapping(path, is_flow=bool(event.flow_style))
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _mapping(self, path: Path, *, is_flow: bool) -> dict[str, Any]:
        """Read a map up to its end event, and apply any `<<` merge key."""
        own: dict[str, Any] = {}
        previous = ""
        merges = False
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            name, line = self._key(event, own, path), event.start_mark.line + 1
            value = next(self._events)
            # In `{password: a,b}` the comma ends the password, and b is a key without a value.
            if previous == PASSWORD and is_flow and _is_empty(value):
                raise Invalid(
                    f"line {line} has a comma in a password", "put the password in quotes"
                )
            own[name] = self.build(value, (*path, name))
            previous = name
            merges |= name == "<<" and not event.style  # in quotes, it is text
        merged = own.pop("<<") if merges else []
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise Invalid(f"{where((*path, '<<'))} must refer to a map")
            own.update({name: value for name, value in defaults.items() if name not in own})
        return own

    def _key(self, event: Any, earlier: dict[str, Any], path: Path) -> str:
        """Return a map's key. Refuse one that is not text, badly indented or repeated."""
        line = event.start_mark.line + 1
        if not isinstance(event, yaml.ScalarEvent):
            raise Invalid(f"{where(path)} has a key that is not text (line {line})", "quote it")
        name: str = event.value
        if name.startswith("\u00a0") and not event.style:
            raise Invalid(f"line {line} is indented with no-break spaces", "use plain spaces")
        if name not in earlier or self._last_wins:
            return name
        if not path and earlier.keys() & {"apiVersion", "kind"}:
            raise Invalid(f"line {line} repeats {cut(name, 20)}", _SEPARATE)
        raise Invalid(f"{where((*path, name))} is given twice (line {line})", "keep one")

    def _expand(self, event: Any, path: Path) -> Any:
        """Return a copy of the value that an alias refers to."""
        if event.anchor not in self._anchors:
            raise Invalid(f"{where(path)} starts with * but names no YAML anchor", "add quotes")
        self._charge(self._anchors[event.anchor], len(path))
        return copy.deepcopy(self._anchors[event.anchor])

    def _charge(self, value: Any, depth: int) -> None:
        """Add an aliased value's size to the total, and raise Invalid above MAX_ALIAS_COST."""
        _check_depth(depth)
        self._alias_cost += _NODE_COST + (len(value) if isinstance(value, str) else 0)
        if self._alias_cost > MAX_ALIAS_COST:
            raise Invalid("has YAML aliases that expand to more than 1 MiB", "use fewer")
        if isinstance(value, dict):
            value = [*value, *value.values()]
        for child in value if isinstance(value, list) else ():
            self._charge(child, depth + 1)


def _is_empty(event: Any) -> bool:
    return isinstance(event, yaml.ScalarEvent) and not event.value and not event.style


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise Invalid(f"is nested more than {MAX_DEPTH} levels deep", "flatten it")


def as_yaml(documents: Sequence[Any]) -> str:
    """Return YAML that kubectl, Juju and the charm all read alike, a document for each value."""
    # Through JSON, so that a value that two objects share does not become a YAML alias.
    plain = json.loads(json.dumps(documents))
    return yaml.dump_all(plain, Dumper=_Dumper, sort_keys=False, width=1000)


class _Dumper(yaml.SafeDumper):
    """Also quotes `y`, `1e3` and `0o7`, which PyYAML takes for text and kubectl does not."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        is_unclear = data.lower() in ("y", "n") or data[:1] in tuple("+-.0123456789")
        style = '"' if is_unclear and not data.startswith("--") else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, "|" if "\n" in data else style)


_Dumper.add_representer(str, _Dumper.represent_str)


def is_kustomization(document: Any) -> bool:
    """Return whether a document is a kustomization.yaml, which need not have a `kind`."""
    if not isinstance(document, dict):
        return False
    lists = ("resources", "bases", "components", "helmCharts", "patches", "patchesStrategicMerge")
    has_list = any(isinstance(document.get(field), list) for field in lists)
    return bool(document.get("kind", "Kustomization" if has_list else "") == "Kustomization")
