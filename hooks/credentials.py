"""Turns a hook's credentials into headers and TLS contexts. They are never written to disk, a repr or an error."""

import functools
import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from hooks.errors import HookError

_MAX_FILE_BYTES = 1024 * 1024


@dataclass(frozen=True)
class Credentials:
    """`ca`, `cert` and `key` are PEM. A `ca` replaces the system's authorities."""

    ca: bytes | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    cert: bytes | None = field(default=None, repr=False)
    key: bytes | None = field(default=None, repr=False)


@dataclass(frozen=True)
class CredentialFiles:
    ca: Path | None = None
    token: Path | None = None
    cert: Path | None = None
    key: Path | None = None

    def read(self) -> Credentials:
        token = _read(self.token)
        return Credentials(
            ca=_read(self.ca),
            token=None if token is None else token.decode(errors="replace"),
            cert=_read(self.cert),
            key=_read(self.key),
        )


def _read(path: Path | None) -> bytes | None:
    if path is None:
        return None
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise HookError(f"cannot read {path}: {error.strerror}; check the path and its permissions") from None
    if len(content) > _MAX_FILE_BYTES:
        raise HookError(f"{path} is larger than 1 MiB: give a file that holds only the credential")
    return content


def bearer(token: str) -> str:
    """The Authorization header for a token file's contents, without any byte order mark or surrounding whitespace."""
    token = token.removeprefix("\ufeff").strip()
    if not token:
        raise HookError("the token is empty: fill it in, or leave it out")
    if not re.fullmatch(r"[!-~]+", token):
        raise HookError("the token has spaces, line breaks or non-ASCII characters: give the token alone, as UTF-8")
    return f"Bearer {token}"


def client_context(credentials: Credentials) -> ssl.SSLContext:
    if credentials.ca is None and credentials.cert is None and credentials.key is None:
        return _system_context()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if credentials.ca is None:
        context.load_default_certs()
    # A Secret's `ca.crt` often holds only an intermediate CA, without the root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    _load(context, credentials)
    return context


def server_context(credentials: Credentials) -> ssl.SSLContext:
    """With a `ca`, clients must show a certificate that it signed."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if credentials.ca is not None:
        context.verify_mode = ssl.CERT_REQUIRED
    _load(context, credentials)
    return context


@functools.cache
def _system_context() -> ssl.SSLContext:
    return ssl.create_default_context()


def _load(context: ssl.SSLContext, credentials: Credentials) -> None:
    if credentials.ca is not None:
        try:
            # CA bundles can have non-ASCII comments, and `cadata` takes only ASCII.
            context.load_verify_locations(cadata=credentials.ca.decode("ascii", errors="ignore"))
        except (ssl.SSLError, ValueError):
            raise HookError("the CA is unusable: give one or more PEM certificates") from None
    if credentials.cert is None and credentials.key is None:
        return
    if credentials.cert is None or credentials.key is None:
        raise HookError("a certificate and its key go together: give both, or neither")
    try:
        with _as_path(credentials.cert) as cert, _as_path(credentials.key) as key:
            context.load_cert_chain(cert, key, password=_refuse_passphrase)
    except OSError:
        raise HookError("the certificate or its key is unusable: both must be PEM, and belong together") from None


def _refuse_passphrase() -> str:
    # Without this callback, OpenSSL would prompt for the passphrase and block.
    raise HookError("the key is encrypted: give one without a passphrase")


@contextmanager
def _as_path(content: bytes) -> Iterator[str]:
    """A path from which `ssl` can read `content`, since it loads keys only from paths.

    It is a pipe, which keeps the key off the disk and works on a read-only file system.
    """
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb"):
        with os.fdopen(writing, "wb", buffering=0) as pipe:
            os.set_blocking(writing, False)
            if (pipe.write(content) or 0) < len(content):
                raise HookError("the certificate or its key is too large: give only the key and its own chain")
        yield f"/dev/fd/{reading}"
