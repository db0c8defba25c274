"""Kubeconfigs that kubectl accepts, against a TLS server of the test's own."""

import datetime
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from metallb_charm.errors import Blocked, Waiting
from metallb_charm.kube.client import Cluster
from metallb_charm.kube.kinds import NAMESPACE

V1 = "client.authentication.k8s.io/v1"


def authority_without_key_usage():
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=10.152.183.1")
    now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    plain = (serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return trustme.CA.from_pem(certificate.public_bytes(pem), key.private_bytes(pem, *plain))


AUTHORITY = authority_without_key_usage()


class WhoAmI(BaseHTTPRequestHandler):
    def do_GET(self):
        names = self.connection.getpeercert() or {}
        seen = {"token": self.headers["Authorization"], "names": names.get("subjectAltName")}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"metadata": {"name": "any"}, **seen}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def url():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    AUTHORITY.issue_cert("127.0.0.1").configure_cert(context)
    AUTHORITY.configure_trust(context)
    context.verify_mode = ssl.CERT_OPTIONAL
    with HTTPServer(("127.0.0.1", 0), WhoAmI) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def ask(url, tmp_path):
    """What the server sees of a kubeconfig's user."""

    def ask(user, authority=AUTHORITY):
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        cluster = {"server": url, "certificate-authority": "ca.pem"}
        config = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        return Cluster(str(tmp_path / "config")).get(NAMESPACE, "any")

    return ask


def plugin(script, version=V1):
    return {"exec": {"apiVersion": version, "command": "sh", "args": ["-c", script]}}


def handing_out(version=V1, **status):
    return plugin(f"printf %s '{json.dumps({'status': status})}'", version)


def test_a_ca_without_key_usage_is_trusted_under_python_3_13s_defaults(ask, monkeypatch):
    def strict(default=ssl.create_default_context, **options):
        context = default(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)
    assert ask({"token": "abc"})["token"] == "Bearer abc"


def test_another_ca_is_not_trusted(ask):
    with pytest.raises(Waiting, match="CERTIFICATE_VERIFY_FAILED"):
        ask({"token": "abc"}, trustme.CA())


@pytest.mark.parametrize("version", [V1, f"{V1}beta1"])
def test_a_plugin_hands_out_a_token(ask, version):
    assert ask(handing_out(version, token="abc"))["token"] == "Bearer abc"


def test_a_plugin_hands_out_a_certificate(ask):
    issued = AUTHORITY.issue_cert("admin.example")
    user = handing_out(
        clientCertificateData=issued.cert_chain_pems[0].bytes().decode(),
        clientKeyData=issued.private_key_pem.bytes().decode(),
    )
    seen = ask(user)
    assert (seen["token"], seen["names"]) == (None, [["DNS", "admin.example"]])


def test_a_token_in_the_file_comes_before_the_plugin(ask):
    assert ask({"token": "abc", **plugin("exit 1")})["token"] == "Bearer abc"


def test_a_plugins_prompts_reach_the_user(ask, capfd):
    with pytest.raises(Blocked, match="the plugin sh exited with 7"):
        ask(plugin("echo log in first >&2; exit 7"))
    assert capfd.readouterr().err == "log in first\n"


@pytest.mark.parametrize(
    "output", ["s3cret", '{"token": "s3cret"}', '{"status": "s3cret"}', '{"status": {}}', "[]"]
)
def test_a_plugins_bad_output_is_not_repeated(ask, output):
    with pytest.raises(Blocked, match="the plugin sh gave no credential") as refusal:
        ask(plugin(f"echo '{output}'"))
    assert "s3cret" not in str(refusal.value)


def test_a_missing_plugin_gives_its_hint(ask):
    missing = {"apiVersion": V1, "command": "./absent", "installHint": "ask for the login tool"}
    with pytest.raises(Blocked, match="absent was not found; ask for the login tool"):
        ask({"exec": missing})


def test_a_socks_proxy_outside_a_pod_is_named(ask, url, monkeypatch):
    monkeypatch.setenv("https_proxy", url.replace("https", "socks5"))
    with pytest.raises(Blocked, match="SOCKS proxy; unset it"):
        ask({"token": "abc"})
