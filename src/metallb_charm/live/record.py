"""The last config that was accepted, kept in one Secret. It stays in force during a hold."""

import base64
import zlib
from collections.abc import Iterable, Mapping

import msgspec

from .. import bundle, ownership
from ..kube.client import Cluster
from ..kube.objects import SECRET, Obj, dig, header, labels, with_metadata
from ..ownership import Owner

FORMAT = "2"


class Record(msgspec.Struct, frozen=True):
    """Everything but the passwords that it takes to plan the same change again."""

    options: dict[str, str]
    constraints: Obj = {}  # the affinity that was inherited
    consent: frozenset[str] = frozenset()  # the codes of holds that are overridden until it is done

    @classmethod
    def of(cls, options: Mapping[str, object], constraints: Obj) -> "Record":
        """With every default spelled out, since a later charm may have others."""
        given = {**bundle.defaults(), **options}
        return cls(
            {option: str(value) for option, value in given.items() if value != ""}, constraints
        )

    def consenting_to(self, codes: frozenset[str]) -> "Record":
        """The same config, with these holds overridden and no others."""
        return Record(self.options, self.constraints, codes)

    def as_secret(self, namespace: str) -> Obj:
        """The form in which it is stored."""
        packed = zlib.compress(msgspec.json.encode(self, order="deterministic"))
        secret = header(SECRET, ownership.RECORD_SECRET, namespace)
        data = {"record": base64.b64encode(packed).decode()}
        return {**with_metadata(secret, "labels", {ownership.RECORD: FORMAT}), "data": data}


def among(objects: Iterable[Obj], owner: Owner) -> Record | None:
    """The application's record among these objects. A damaged one is as good as none."""
    for obj in objects:
        if labels(obj).get(ownership.RECORD) == FORMAT and ownership.owner_of(obj) == owner:
            try:
                packed = base64.b64decode(dig(obj, "data", "record") or "")
                return msgspec.json.decode(zlib.decompress(packed), type=Record)
            except (ValueError, zlib.error):
                continue
    return None


def find(cluster: Cluster, owner: Owner) -> Record | None:
    """Look in every namespace, since the option that names MetalLB's may be what is wrong."""
    name = f"metadata.name={ownership.RECORD_SECRET}"
    secrets = cluster.list(SECRET, labels=ownership.RECORD, fields=name)
    return among(filter(ownership.is_written_by_charm, secrets), owner)
