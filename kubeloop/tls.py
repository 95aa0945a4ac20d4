"""Turns a kubeconfig's certificates into a TLS context that accepts what Go's accepts. No key is written to disk."""

import contextlib
import os
import ssl
from dataclasses import dataclass

from kubeloop.errors import Fatal


@dataclass(frozen=True, repr=False)
class Certificates:
    """These are PEM contents and not paths, so that a certificate rotated at the same path compares unequal."""

    ca: bytes = b""
    """If empty, the system's authorities are trusted."""
    cert: bytes = b""
    key: bytes = b""
    verify: bool = True

    def ssl_context(self) -> ssl.SSLContext:
        # Not create_default_context: from Python 3.13 it requires X.509 extensions that many cluster CAs lack.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # Go trusts an intermediate CA without its root, and never takes a common name for a host name.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.hostname_checks_common_name = False
        if not self.verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif not self.ca:
            context.load_default_certs()
        else:
            try:
                context.load_verify_locations(cadata=self.ca.decode("ascii", errors="ignore"))
            except (ssl.SSLError, ValueError):
                raise Fatal("the kubeconfig's certificate-authority is not a PEM certificate; replace it") from None
        if self.cert:
            self._load_client_certificate(context)
        return context

    def _load_client_certificate(self, context: ssl.SSLContext) -> None:
        try:
            with contextlib.ExitStack() as pipes:
                # Without a password, OpenSSL would prompt for that of an encrypted key.
                context.load_cert_chain(_piped(self.cert, pipes), _piped(self.key, pipes), password="")
        except OSError:
            raise Fatal(
                "the kubeconfig's client certificate and key are unusable; give a matching pair, in PEM and unencrypted"
            ) from None


def _piped(content: bytes, pipes: contextlib.ExitStack) -> str:
    """The path of a pipe that holds `content`. `ssl` loads keys only from paths."""
    reader, writer = os.pipe()
    pipes.callback(os.close, reader)
    os.set_blocking(writer, False)  # Content too large for a pipe is cut short and fails to load, instead of hanging.
    os.write(writer, content)
    os.close(writer)
    return f"/dev/fd/{reader}"
