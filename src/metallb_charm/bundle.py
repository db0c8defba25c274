"""The files that ship with the code: `config.yaml`, and the manifest set in `upstream/`."""

import hashlib
import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from . import documents
from .kube.kinds import CRD
from .kube.objects import Obj, dig, filter_kinds
from .metallb import components
from .metallb.releases import Release

# A wheel carries these files inside the package. A charm and a checkout have them beside `src/`.
_PACKAGE = Path(__file__).parent
ROOT = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parents[1]
_TEMPLATES = ROOT / "upstream" / "templates"
_TABLE = ROOT / "upstream" / "releases.yaml"
_CACHE = _PACKAGE / "__pycache__"


def _load(text: str) -> list[Any]:
    return documents.load_all(text, documents.as_kubernetes_reads)


@cache
def defaults() -> dict[str, str | bool]:
    """Return each option's default from config.yaml."""
    (config,) = _load((ROOT / "config.yaml").read_text("utf-8"))
    return {name: option.get("default", "") for name, option in config["options"].items()}


@cache
def releases() -> dict[str, Obj]:
    """Return what differs between the bundled releases, oldest first."""
    (table,) = _load(_TABLE.read_text("utf-8"))
    return dict(table)


def manifest_for(release: str) -> str | None:
    """Return the bundled release of the same minor version, if its manifest fits, or None."""
    version = Release(release).version
    for tag, row in releases().items():
        if version[:2] == Release(tag).version[:2]:
            return tag if version >= Release(row["fits_from"]).version else None
    return None


def template_values(release: str) -> Obj:
    """Return the values that the templates read for a release."""
    row = releases()[manifest_for(release) or release]
    added = row["added_by_patch_release"]
    return row | {name: v for tag in _patch_releases(release) for name, v in added[tag].items()}


def _patch_releases(release: str) -> list[str]:
    """Return the patch releases up to this one that changed the manifest, oldest first."""
    added = releases()[manifest_for(release) or release]["added_by_patch_release"]
    return [tag for tag in added if Release(release).is_at_least(Release(tag).version)]


def backends(release: str) -> list[str]:
    """Return the values of `bgp-backend` that a release supports."""
    return ["native", "frr-k8s"] if template_values(release)["frr_k8s"] else ["native"]


def objects(release: str, backend: str = "native") -> list[Obj]:
    """Return the bundled manifest for a release's minor version, with that release's image tags."""
    bundled = [manifest_for(release) or release, *_patch_releases(release)][-1]
    manifest = _cached_manifest(bundled, backend)
    for container in (w.container for w in components.among(manifest) if w.role):
        container["image"] = container["image"].removesuffix(bundled) + release
    return manifest


@cache
def spec_defaults() -> Obj:
    """Return what the API server fills into the spec of MetalLB's resources, by the newest CRDs."""
    crds = filter_kinds(objects(list(releases())[-1]), CRD)
    schemas = (version["schema"] for crd in crds for version in crd["spec"]["versions"])
    specs = (dig(s, "openAPIV3Schema", "properties", "spec", "properties") or {} for s in schemas)
    return {name: f["default"] for spec in specs for name, f in spec.items() if "default" in f}


def _cached_manifest(release: str, backend: str) -> list[Obj]:
    """Return a bundled release's manifest for one BGP backend, from a disk cache if possible.

    Compiling the templates would take a quarter of every hook. The cache file is named by a hash of
    its sources, and is safe to lose.
    """
    sources = [Path(__file__), Path(documents.__file__), _TABLE, *sorted(_TEMPLATES.rglob("*.j2"))]
    digest = hashlib.sha256(b"\0".join(path.read_bytes() for path in sources)).hexdigest()
    cache_file = _CACHE / f"{release}.{backend}.{digest[:16]}.json"
    with suppress(OSError, ValueError):
        return list(json.loads(cache_file.read_bytes()))
    rendered = _render(release, backend)
    with suppress(OSError):  # the folder may be read-only; a torn file is not valid JSON
        _CACHE.mkdir(exist_ok=True)
        cache_file.write_text(json.dumps(rendered))
    return rendered


def _render(release: str, backend: str) -> list[Obj]:
    """Render the templates from the table of releases alone, never from a user's text."""
    import jinja2  # here, because most hooks never need it

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        autoescape=False,  # noqa: S701 - the output is YAML
    )
    values = {"release": release, "backend": backend, **template_values(release)}
    # A backend's own objects are in a folder of its name.
    paths = [*sorted(_TEMPLATES.glob("*.yaml.j2")), *sorted(_TEMPLATES.glob(f"{backend}/*.j2"))]
    names = (path.relative_to(_TEMPLATES).as_posix() for path in paths)
    texts = (environment.get_template(name).render(values) for name in names)
    return _load("\n".join(texts))
