"""Keys, certificates and users for one control plane. All are random, and last only as long as it does."""

import ipaddress
import json
import secrets
import threading
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def write_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    path.write_bytes(
        key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
    )
    return key


def write_loopback_certificate(certificate_path: Path, key_path: Path, *, also_for: str = "127.0.0.1") -> None:
    """A self-signed serving certificate for 127.0.0.1 and `also_for`, which clients take as their authority."""
    key = write_key(key_path)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "taint-sandbox")])
    now = datetime.now(UTC)
    addresses = [x509.IPAddress(ipaddress.ip_address(each)) for each in sorted({"127.0.0.1", also_for})]
    hosts = [*addresses, x509.DNSName("localhost")]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=365))
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
    certificate_path.write_bytes(certificate.public_bytes(serialization.Encoding.PEM))


def kubeconfig_text(server: str, user: dict[str, str], authority: Path | None = None) -> str:
    cluster = {"server": server} | ({"certificate-authority": str(authority)} if authority else {})
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": user}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "current-context": "sandbox",
        },
        indent=2,
    )


class Users:
    """The API server's token webhook. Unlike a token file, it can learn of users without a restart."""

    def __init__(self) -> None:
        by_token: dict[str, dict[str, Any]] = {}

        class TokenReviews(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                user = by_token.get(review["spec"]["token"])
                review["status"] = {"authenticated": True, "user": user} if user else {"authenticated": False}
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(review).encode())

            def log_message(self, format: str, *args: Any) -> None:
                pass

        self._by_token = by_token
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), TokenReviews)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.2,), daemon=True).start()

    def new_token(self, name: str, groups: Sequence[str]) -> str:
        token = secrets.token_hex(24)
        self._by_token[token] = {"username": name, "groups": list(groups)}
        return token

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
