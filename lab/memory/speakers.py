"""What native speakers log of their BGP sessions. The traffic tests have the real ones."""

import base64
import json
from datetime import datetime, timedelta

from metallb_charm.kube.fields import last_edit
from metallb_charm.kube.objects import created, dig, key

from ..api import Obj
from .store import Store

_ATTEMPTS = (0, 1, 3, 7, 15, 31, 63, 127)  # seconds after a reset, at which a speaker calls


class Router:
    """Answers at every address but `absent`. Give `log_of` to the cluster's `rest`."""

    def __init__(self, store: Store) -> None:
        self.asn, self.password, self.absent = 64501, "", set[str]()
        self._store = store

    def log_of(self, pod: Obj) -> str:
        """The last line about each peer."""
        peers = self._store.all("BGPPeer", key(pod).namespace)
        lines = [{"msg": "MetalLB speaker starting"}, *(self._last_line(pod, p) for p in peers)]
        return "\n".join(json.dumps(line, separators=(",", ":")) for line in lines)

    def refusal(self, peer: Obj) -> str:
        """The error that a speaker gets, if any."""
        given, stored = peer["spec"], dig(self._secret_of(peer), "data", "password") or ""
        password = given.get("password") or base64.b64decode(stored).decode()
        if given["peerAddress"] in self.absent or password != self.password:
            return "dial: timeout"
        is_wrong = given["peerASN"] != self.asn
        return f"unexpected peer ASN {self.asn}, want {given['peerASN']}" if is_wrong else ""

    def _last_line(self, pod: Obj, peer: Obj) -> Obj:
        secrets = filter(None, [self._secret_of(peer)])
        reset = max(created(pod), last_edit([peer]), last_edit(secrets, "data"))
        line = {"peer": peer["spec"]["peerAddress"], "ts": reset}
        if not (error := self.refusal(peer)):
            return line | {"event": "sessionUp"}
        start = datetime.fromisoformat(reset.replace("Z", "+00:00"))
        times = (start + timedelta(seconds=seconds) for seconds in _ATTEMPTS)
        last = max(time for time in times if time <= self._store.clock.now())
        return line | {"op": "connect", "error": error, "ts": last.strftime("%Y-%m-%dT%H:%M:%SZ")}

    def _secret_of(self, peer: Obj) -> Obj:
        name = dig(peer, "spec", "passwordSecret", "name") or ""
        return self._store.get("Secret", name, key(peer).namespace) or {}
