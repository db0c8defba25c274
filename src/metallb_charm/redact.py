"""What a secret looks like, and how to show text and objects without one.

What looks secret is never shown. No pattern knows every secret, so the value of a variable, an
argument or an annotation is shown only if it is also known to be harmless.
"""

import base64
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

HIDDEN = "(hidden)"
Path = tuple[str, ...]  # with an item of a list as "[name]"

# The flags, variables and annotations of MetalLB and FRR-K8s, and a few of Go and Kubernetes.
_HARMLESS_NAME = re.compile(
    r"""--?(log-level|lb-class|ignore-exclude-lb|host|port|namespace|deployment|(node|pod)-name
        |cert-(dir|service-name)|disable-cert-rotation|health-probe-port|pprof-bind-address
        |ml-(bindaddr|bindport|labels|secret-key-path|secret-name|wan-config)
        |metrics-(bind-address|cert-dir|port)|webhook-(http2|mode|port|secret)
        |tls-(cipher-suites|curve-preferences|min-version|cert-file|private-key-file)
        |bgp-debounce-timeout|frrk8s-namespace|always-block|poll-interval
        |restart-on-rotator-secret-refresh)
    |METALLB_(BGP_TYPE|BGP_DEBOUNCE_TIMEOUT|DEPLOYMENT|HOST|NAMESPACE|NODE_NAME|POD_NAME)
    |METALLB_ML_(BIND_ADDR|BIND_PORT|LABELS|SECRET_KEY_PATH|SECRET_NAME)
    |FRR_(CONFIG_FILE|LOGGING_LEVEL|RELOADER_PID_FILE)|FRRK8S_NAMESPACE|GOMAXPROCS|GOMEMLIMIT|TZ
    |prometheus\.io/(path|port|scheme|scrape)|controller-gen\.kubebuilder\.io/version
    |kubectl\.kubernetes\.io/default-container|kubernetes\.io/service-account\.name""",
    re.VERBOSE,
)
_HARMLESS_VALUE = re.compile(r"|true|false|\$\(\w+\)|\$\{\w+\}")

# Names are matched as lower-case words with spaces between them.
_SECRET_NAME = re.compile(
    r"(pas+w(or|r)?d|passphrase|token|secret|credentials?|(api|access|license|private) ?key)\b"
    r"|\b(pass|pwd?|psk|key|auth|authorization|creds?|md)$"
)
_ABOUT_A_SECRET = re.compile(r"\b(name|namespace|ref|path|file|dir|url|ttl|type|mode|length)$")
_LABEL_MAPS = ("labels", "matchLabels", "nodeSelector", "selector")
_PATH = re.compile(r"(/[a-z0-9_.-]+)+/?")
# Such as a flag, a field of JSON, or FRR's `neighbor 192.0.2.1 password $ecret`.
_ASSIGNMENT = re.compile(
    r"""(?<![\w./-])([\w./-]+)\\?["']?(\s*=\s*|\s*:\s*|\s+)\\?["']?(?=([^\s"']{1,200}))"""
)
_SECRET_KEYWORD = re.compile(r"(?i)(^|/)(token|secret|bearer|key-string|md5|(\w+-)?password)$")
# Each match ends where the secret starts: a PEM key, a login before @, or a well-known token.
_BEFORE_A_SECRET = re.compile(
    r"PRIVATE KEY|authentication[- ](key|string) (?!md5|chain)|://[^/\s:@]*:(?!\$[({])(?=[^/\s]+@)|\w:(?!\$[({])(?=[^/\s:@]+@(?!sha\d))"
    r"|\b(?=(gh[opsu]_|github_pat_|glpat-|dckr_pat_|eyJ)[\w-]{16})"
)


class _Text(NamedTuple):
    """One string of an object."""

    value: str
    name: str = ""  # of its field, variable, flag or annotation
    is_free_form: bool = False  # the value of a variable, an argument or an annotation

    @property
    def looks_secret(self) -> bool:
        return _is_secret_pair(self.name, self.value) or _secret_start(self.value) is not None

    def is_hidden(self, harmless: Collection[str]) -> bool:
        """Return whether the string looks secret, or is free-form and not known to be harmless."""
        is_known = _HARMLESS_NAME.fullmatch(self.name) or _HARMLESS_VALUE.fullmatch(self.value)
        is_unknown = self.is_free_form and not is_known and self.value not in harmless
        return is_unknown or self.looks_secret


def looks_secret(value: Any, path: Path = ()) -> bool:
    """Return whether the value at this path seems to hold a password, a key or a token."""
    return any(text.looks_secret for text in _texts(value, path))


def masked(value: Any, path: Path = (), harmless: Collection[str] = ()) -> Any:
    """Return a copy of the value at this path of an object, with all that may be secret hidden."""
    return _map_strings(
        value, path, lambda text: HIDDEN if text.is_hidden(harmless) else text.value
    )


def free_form_values(value: Any) -> set[str]:
    """Return the value of every variable, argument and annotation, for use as `harmless`."""
    return {text.value for text in _texts(value, ()) if text.is_free_form}


def up_to_secret(text: str) -> str:
    """Return the text, hidden from its first secret on, since nothing tells where a secret ends."""
    start = _secret_start(text)
    return text if start is None else text[:start] + HIDDEN


def without_values(message: str, objects: Iterable[Any], harmless: Collection[str] = ()) -> str:
    """Return the message with these objects' Secret data and `masked` values hidden."""
    values = {value for obj in objects for value in _hidden_values(obj, harmless)}
    values |= {value[start:] for value in values if (start := _secret_start(value))}
    values |= {line.strip() for value in values for line in value.split("\n")}
    # Match each value verbatim, as Go or JSON quotes it, and joined into one line.
    values |= {json.dumps(value, ensure_ascii=False)[1:-1] for value in values}
    values |= {json.dumps(value)[1:-1] for value in values} | {" ".join(v.split()) for v in values}
    spellings = sorted(filter(None, values), key=lambda spelling: (-len(spelling), spelling))
    # A short value, such as 1, is a part of many words and numbers.
    patterns = [
        re.escape(spelling) if len(spelling) > 5 else rf"(?<![^\W_]){re.escape(spelling)}(?![^\W_])"
        for spelling in spellings
        if spelling in message
    ]
    if message.endswith("..."):  # it was cut, perhaps inside a value
        for start in range(len(message) - 6):
            if any(spelling.startswith(message[start:-3]) for spelling in spellings):
                patterns.insert(0, re.escape(message[start:]) + "$")
                break
    return re.sub("|".join(patterns), HIDDEN, message) if patterns else message


def without_passwords(text: str, network: Iterable[Any]) -> str:
    """Return a message from MetalLB with any BGP password hidden, even an unknown one."""
    specs = (obj.get("spec") or {} for obj in network)
    text = without_values(text, ({"password": s["password"]} for s in specs if "password" in s))
    return re.sub(r"""(?is)(password[\\"']*\s*[:=]).*""", rf"\1 {HIDDEN}", text)


def _hidden_values(obj: Any, harmless: Collection[str]) -> Iterator[str]:
    """Yield the object's strings that must not be shown; Secret data both encoded and decoded."""
    yield from (text.value for text in _texts(obj, ()) if text.is_hidden(harmless))
    if obj.get("kind") == "Secret":
        for encoded in (obj.get("data") or {}).values():
            yield encoded
            with suppress(ValueError):
                yield base64.b64decode(encoded).decode()


def _is_secret_pair(name: str, value: str) -> bool:
    """Return whether the name announces a secret, and the value is more than a reference to one."""
    if name in ("key", "topologyKey") or _HARMLESS_NAME.fullmatch(name):  # a label's key
        return False
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name.rpartition("/")[2])
    words = " ".join(re.findall("[a-z]+", spaced.lower()))
    if not _SECRET_NAME.search(words) or _ABOUT_A_SECRET.search(words):
        return False
    if name == "password":  # a peer's, which is never a reference
        return bool(value)
    is_path = _PATH.fullmatch(value) and not re.search("pas|pw", words)
    return not is_path and not _HARMLESS_VALUE.fullmatch(value)


def _secret_start(text: str) -> int | None:
    """Return the index at which the first secret in the text starts, or None."""
    starts = [match.end()] if (match := _BEFORE_A_SECRET.search(text)) else []
    for match in _ASSIGNMENT.finditer(text):
        name, separator, value = match.groups()
        if separator.isspace():
            is_flag = name.startswith("-") and not value.startswith("--")
            is_secret = is_flag and _is_secret_pair(name, value)
            is_secret |= bool(_SECRET_KEYWORD.search(name))
        else:
            # As in auth:8080, an image's tag, or a taint's effect.
            is_suffix = separator == ":" and re.match(r"v?\d+(\W|$)|No[SE]|Prefer", value)
            is_secret = _is_secret_pair(name, value) and (not is_suffix or "pas" in name.lower())
        if is_secret and not re.match(r"\$[({]\w+[)}]", value):
            return min([*starts, match.end()])
    return min(starts, default=None)


def _texts(value: Any, path: Path) -> list[_Text]:
    """Return every string in the value that could hold a secret, with the name it stands under."""
    texts: list[_Text] = []

    def note(text: _Text) -> str:
        texts.append(text)
        return text.value

    _map_strings(value, path, note)
    return texts


def _map_strings(value: Any, path: Path, change: Callable[[_Text], str]) -> Any:
    """Return a copy of the value, with each string passed through `change`."""
    if isinstance(value, dict):
        return {
            name: _map_strings(item, (*path, str(name)), change) for name, item in value.items()
        }
    *_, above, parent, field = "", "", "", *path
    if isinstance(value, list):
        if field in ("args", "command") and all(isinstance(item, str) for item in value):
            return list(_map_command_line(value, field, change))
        steps = ((f"[{item.get('name')}]",) if isinstance(item, dict) else () for item in value)
        return [
            _map_strings(v, (*path, *step), change) for v, step in zip(value, steps, strict=True)
        ]
    if not isinstance(value, str) or field == "image":
        return value
    if above in ("env", "httpHeaders") and field == "value":
        return change(_Text(value, parent.strip("[]"), is_free_form=True))
    name = "" if parent in _LABEL_MAPS else field
    return change(_Text(value, name, is_free_form=parent in ("annotations", "args", "env")))


def _map_command_line(
    words: list[str], field: str, change: Callable[[_Text], str]
) -> Iterator[str]:
    """Yield `args` or `command` with each value passed through `change`. Flag names stay."""
    flag = ""  # the word before, if this one may be its value
    for index, word in enumerate(words):
        name, equals, value = word.partition("=")
        # In -psecret, the name and the value are one word.
        is_flag = re.fullmatch(r"--?[\w.-]+" if equals else r"--[a-z0-9.-]*|-\w", name) or (
            name.startswith("-") and _HARMLESS_NAME.fullmatch(name)
        )
        if not is_flag or (not word.startswith("--") and _is_secret_pair(flag, word)):
            is_program = field == "command" and index == 0
            yield change(_Text(word, flag, is_free_form=not is_program))
            flag = ""
        else:
            yield f"{name}={change(_Text(value, name, is_free_form=True))}" if equals else word
            flag = "" if equals else word
