"""Size limits on config. Each is above real use, and below what Kubernetes or Juju would reject."""

import json
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from math import ceil, prod
from typing import Any

from ..errors import ConfigError
from ..kube.objects import Obj, dig, key
from ..words import cut
from .layers import Layer

KIB = 1024
# The accepted config is recorded in one Secret, and a Secret holds 1 MiB.
MAX_COMPRESSED_OPTIONS = 512 * KIB
# etcd holds 1.5 MiB of an object with its managedFields, which about double it.
MAX_OBJECT = 512 * KIB
# Each variable, volume or port has an entry in managedFields, and many make every write slow.
MAX_POD_ITEMS = 2500
# Kubernetes allows 256 KiB, and the charm, controllers and the CNI add annotations of their own.
MAX_ANNOTATIONS = 250 * KIB
MAX_NODE_TERMS = 1000
# These two are quoted to Juju on a command line, where an argument ends at 128 KiB.
MAX_SELECTOR_KEYS = 200
MAX_IMAGE_NAME = 1000

Parts = Iterable[tuple[str, Obj]]  # each option, with the part of an object that it adds


def check_options(options: Mapping[str, object]) -> None:
    """Refuse options that are too large to be recorded together."""
    texts = {option: str(value) for option, value in options.items()}
    if len(_json(texts)) <= MAX_COMPRESSED_OPTIONS:
        return
    sizes = {option: len(zlib.compress(_json(text))) for option, text in texts.items()}
    if (total := sum(sizes.values())) > MAX_COMPRESSED_OPTIONS:
        fault = f"the config compresses to {_over(total, MAX_COMPRESSED_OPTIONS)}"
        raise ConfigError(max(sizes, key=sizes.__getitem__), fault, "shorten this option")


def check_node_terms(layers: Sequence[Layer]) -> None:
    """Refuse node affinities whose terms multiply out too far, before the product is built."""
    number = prod(len(layer.node_terms) for layer in layers)
    if number > MAX_NODE_TERMS:
        widest = max(layers, key=lambda layer: len(layer.node_terms))
        raise ConfigError(widest.option, f"has over {MAX_NODE_TERMS} node terms", "use fewer")

    def share(layer: Layer) -> int:
        return len(_json(layer.node_terms)) * number // len(layer.node_terms)

    if (total := sum(map(share, layers))) > MAX_OBJECT:
        fault = f"the node terms multiply out to {_over(total, MAX_OBJECT)}"
        raise ConfigError(max(layers, key=share).option, fault, "use fewer or shorter terms")


def check_object(obj: Obj, parts_of: Callable[[Obj], Parts]) -> None:
    """Refuse an object that is too large, and name the option that adds most to the excess."""
    if not (excess := next(_excesses(obj), None)):
        return
    measure, fault, fix = excess
    shares: Counter[str] = Counter()
    for option, part in parts_of(obj):
        shares[option] += measure(part)
    option = max(shares, key=shares.__getitem__)
    raise ConfigError(option, f"{cut(str(key(obj)), 80)} {fault}", fix)


def _excesses(obj: Obj) -> Iterator[tuple[Callable[[Obj], int], str, str]]:
    """Yield each limit that the object exceeds: the function that measures it, fault and fix."""
    if (size := _size(obj)) <= MAX_IMAGE_NAME:  # too small for any limit, as most resources are
        return
    if size > MAX_OBJECT:
        yield _size, f"would be {_over(size, MAX_OBJECT)}", "shorten this option"
    for measure in (_annotation_bytes, _pod_annotation_bytes):
        if (size := measure(obj)) > MAX_ANNOTATIONS:
            yield measure, f"has annotations of {_over(size, MAX_ANNOTATIONS)}", "shorten them"
    if (size := _selector_keys(obj)) > MAX_SELECTOR_KEYS:
        fault = f"has a selector of {size} keys, over {MAX_SELECTOR_KEYS}"
        yield _selector_keys, fault, "use fewer"
    if (size := _pod_items(obj)) > MAX_POD_ITEMS:
        yield _pod_items, f"has {size} list items, over {MAX_POD_ITEMS}", "use fewer"
    if _longest_image_name(obj) > MAX_IMAGE_NAME:
        yield (
            _longest_image_name,
            f"has an image name of over {MAX_IMAGE_NAME} characters",
            "correct it",
        )


def _over(size: int, most: int) -> str:
    return f"{ceil(size / KIB)} KiB, over {most // KIB} KiB"


def _json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def _size(obj: Obj) -> int:
    return len(_json(obj))


def _annotation_bytes(obj: Obj) -> int:
    """Return the size of an object's annotations in bytes, as Kubernetes counts it."""
    entries = _as(dict, dig(obj, "metadata", "annotations")).items()
    return sum(len(f"{name}{value}".encode(errors="replace")) for name, value in entries)


def _pod_annotation_bytes(obj: Obj) -> int:
    return _annotation_bytes(dig(obj, "spec", "template"))


def _selector_keys(obj: Obj) -> int:
    """Return the number of keys in the longest selector of a pod's nodes or of a resource."""
    sizes = [len(_as(dict, dig(obj, "spec", "template", "spec", "nodeSelector")))]
    for fields in (dig(obj, "spec"), dig(obj, "spec", "serviceAllocation")):
        for field, value in _as(dict, fields).items():
            if field.endswith(("Selectors", "nodeSelector")):
                for selector in _as(list, value) or [value]:
                    labels = _as(dict, dig(selector, "matchLabels"))
                    sizes.append(len(labels) + len(_as(list, dig(selector, "matchExpressions"))))
    return max(sizes)


def _pod_items(obj: Obj) -> int:
    """Count the list items of a pod and its containers that each get an entry in managedFields."""
    return sum(
        len(_as(list, value))
        for fields in (dig(obj, "spec", "template", "spec"), *_containers(obj))
        for field, value in _as(dict, fields).items()
        if field != "tolerations"
    )


def _longest_image_name(obj: Obj) -> int:
    return max((len(_as(str, dig(item, "image"))) for item in _containers(obj)), default=0)


def _containers(obj: Obj) -> list[Any]:
    pod = dig(obj, "spec", "template", "spec")
    return [*_as(list, dig(pod, "containers")), *_as(list, dig(pod, "initContainers"))]


def _as(kind: type, value: object) -> Any:
    """Return the value, or an empty one if it has another type, as it may in a patch."""
    return value if isinstance(value, kind) else kind()
