"""The TLS certificate that all pods serve metrics with. It is self-signed, so no CA key exists."""

import base64
import hashlib
import json
from datetime import datetime, timedelta

from ..kube.kinds import SECRET
from ..kube.objects import Obj, annotations, header
from ..ownership import CERTIFICATE_SECRET, CHECKSUM, RENEW_AFTER

NAME = CERTIFICATE_SECRET
SERVER_NAME = "metallb-metrics"  # pods are scraped by address, and addresses change
# Long, because FRR's exporter reads its certificate only when it starts.
LIFETIME = timedelta(days=4 * 365)
_BACKDATED = timedelta(days=1)  # the clock of the scraper, or of the next leader, may be behind


def secret(namespace: str, live: Obj, now: datetime) -> Obj:
    """Return the TLS Secret, with a new certificate if the live one is missing, edited or due."""
    data, live_annotations = live.get("data") or {}, annotations(live)
    renew_after = live_annotations.get(RENEW_AFTER, "")
    is_intact = live_annotations.get(CHECKSUM) == _checksum(data, renew_after)
    # A later date was set by a clock that ran ahead, and its certificate is not valid yet.
    latest = _renew_after(now + _BACKDATED)
    if not is_intact or not now.date().isoformat() <= renew_after <= latest:
        certificate, key = _issue(now)
        # The previous certificate stays trusted, since pods take a while to load the new one.
        trusted = certificate + (base64.b64decode(data["tls.crt"]) if is_intact else b"")
        files = {"tls.crt": certificate, "tls.key": key, "ca.crt": trusted}
        data = {name: base64.b64encode(content).decode() for name, content in files.items()}
        renew_after = _renew_after(now)
    obj = header(SECRET, NAME, namespace)
    obj["metadata"]["annotations"] = {
        RENEW_AFTER: renew_after,
        CHECKSUM: _checksum(data, renew_after),
    }
    return {**obj, "type": "kubernetes.io/tls", "data": data}


def _renew_after(issued: datetime) -> str:
    return (issued + LIFETIME / 2).date().isoformat()


def _checksum(data: Obj, renew_after: str) -> str:
    """Return a hash that reveals edits to the Secret, so that no hook parses the certificate."""
    return hashlib.sha256(json.dumps([data, renew_after], sort_keys=True).encode()).hexdigest()


def _issue(now: datetime) -> tuple[bytes, bytes]:
    """Return a new self-signed certificate and its private key, as PEM."""
    # Imported late, because almost no hook issues a certificate.
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, SERVER_NAME)])
    public = key.public_key()
    # From midnight, so that the renew-after date tells exactly when it becomes valid.
    start = (now - _BACKDATED).replace(hour=0, minute=0, second=0)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(public)
        .serial_number(x509.random_serial_number())
        .not_valid_before(start)
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(SERVER_NAME)]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        # OpenSSL tells two trusted certificates of one name apart by their key identifiers.
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(public), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return certificate.public_bytes(pem), private
