"""The last config that was accepted, kept in one Secret. It stays in force during a hold."""

import base64
import zlib
from collections.abc import Mapping

import msgspec

from .. import bundle, ownership
from ..kube.kinds import SECRET
from ..kube.objects import Obj, dig, header, labels, name, with_metadata
from ..ownership import Owner
from . import trust
from .snapshot import Snapshot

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
        """Return the same config, with these holds overridden and no others."""
        return Record(self.options, self.constraints, codes)

    def as_secret(self, namespace: str) -> Obj:
        packed = zlib.compress(msgspec.json.encode(self, order="deterministic"))
        secret = header(SECRET, ownership.RECORD_SECRET, namespace)
        data = {"record": base64.b64encode(packed).decode()}
        return {**with_metadata(secret, "labels", {ownership.RECORD: FORMAT}), "data": data}


def read(secret: Obj, owner: Owner) -> Record | None:
    """Return the application's record in this Secret. A damaged one is as good as none."""
    if labels(secret).get(ownership.RECORD) != FORMAT or ownership.owner_of(secret) != owner:
        return None
    try:
        packed = base64.b64decode(dig(secret, "data", "record") or "")
        return msgspec.json.decode(zlib.decompress(packed), type=Record)
    except (ValueError, zlib.error):
        return None


def find(snapshot: Snapshot, owner: Owner) -> Record | None:
    """Return the record, without asking the config where: that may be what is wrong."""
    namespace = trust.own_namespace(snapshot, owner)
    secrets = snapshot.listed(SECRET, namespace, labels=ownership.APPLICATION) if namespace else []
    return read(next((s for s in secrets if name(s) == ownership.RECORD_SECRET), {}), owner)
