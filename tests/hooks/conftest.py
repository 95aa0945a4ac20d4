import ipaddress
import ssl
import sys
import textwrap
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


class Authority:
    """A private CA, with its files in `folder`. With a `parent` it is an intermediate one."""

    def __init__(self, folder, parent=None):
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name.from_rfc4514_string(f"CN={uuid.uuid4()}")
        self.file = (parent or self)._sign(self._name, self._key, x509.BasicConstraints(ca=True, path_length=None))
        self.pem = self.file.read_bytes()

    def issue(self, address="127.0.0.1", encryption=None):
        """The files of a new certificate and its key."""
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.DNSName(address) if address[0].isalpha() else x509.IPAddress(ipaddress.ip_address(address))
        names = x509.SubjectAlternativeName([name])
        cert_file = self._sign(x509.Name.from_rfc4514_string("CN=leaf"), key, names)
        return cert_file, self._write(
            key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, encryption or NoEncryption())
        )

    def server_context(self, address="127.0.0.1", clients=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self.issue(address))
        if clients:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(clients.file)
        return context

    def _sign(self, subject, key, extension):
        now, day = datetime.now(UTC), timedelta(days=1)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        is_ca = isinstance(extension, x509.BasicConstraints)
        # From Python 3.13, default contexts insist on the key's usage and identifiers.
        usage = x509.KeyUsage(True, False, False, False, False, is_ca, is_ca, False, False)
        builder = (
            builder.add_extension(extension, critical=is_ca)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False)
        )
        return self._write(builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM))

    def _write(self, content):
        path = self._folder / f"{uuid.uuid4()}.pem"
        path.write_bytes(content)
        return path


@pytest.fixture
def ca(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def other_ca(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def write_plugin(tmp_path, monkeypatch):
    """Writes `my_plugin.py` into a new current directory, and gives the target of its `review`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def write(source):
        header = "import asyncio, sys, threading\nfrom hooks import *\nrelease = threading.Event()\n"
        (tmp_path / "my_plugin.py").write_text(header + textwrap.dedent(source))
        return "my_plugin:review"

    yield write
    if module := sys.modules.pop("my_plugin", None):
        module.release.set()
