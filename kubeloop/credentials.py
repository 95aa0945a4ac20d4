"""Finds the API server and the credentials for it. The user's kubeconfig is only ever read."""

import logging
import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from kubernetes.aio import config
from kubernetes.aio.client import Configuration
from yarl import URL

from kubeloop.errors import Fatal

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True)
class Credentials:
    server: str
    authorization: str | None = field(repr=False)
    ca_file: str | None
    cert_file: str | None
    key_file: str | None
    verify: bool
    server_name: str | None
    proxy: str | None = field(repr=False)
    certificates: tuple[bytes, ...] = field(repr=False)
    """The contents of the three files, so that a certificate rotated at the same path makes Credentials unequal."""

    @property
    def headers(self) -> list[tuple[str, str]]:
        """What every request must carry. It is a list because a header's name may be repeated."""
        return [("Authorization", self.authorization)] if self.authorization else []

    def ssl_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.ca_file)
        # Many cluster CAs lack X.509 extensions that Python 3.13 requires and Go does not.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if self.cert_file:
            context.load_cert_chain(self.cert_file, self.key_file)
        if not self.verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        return context


def default_namespace() -> str:
    return _OWN_NAMESPACE.read_text().strip() if _OWN_NAMESPACE.exists() else "kube-system"


async def load_credentials(kubeconfig: str | None, context: str | None) -> Credentials:
    """Use the first of `--kubeconfig`, `KUBECONFIG`, the pod's service account and `~/.kube/config`."""
    paths = kubeconfig or os.environ.get("KUBECONFIG")
    in_cluster = not paths and "KUBERNETES_SERVICE_HOST" in os.environ
    paths = paths or "~/.kube/config"
    source = "the pod's service account" if in_cluster else f"kubeconfig {paths}"
    if not in_cluster and not any(Path(path).expanduser().is_file() for path in paths.split(os.pathsep)):
        raise Fatal(f"{source} does not exist; pass --kubeconfig or set KUBECONFIG")
    found = Configuration()
    failures = _LoggedErrors()
    logging.getLogger(config.__name__).addHandler(failures)
    try:
        if in_cluster:
            config.load_incluster_config(found, try_refresh_token=False)
        else:
            await config.load_kube_config(paths, context, found, persist_config=False)
        if failures.messages:
            raise ValueError(failures.messages[0])
        credentials = _from_configuration(found)
    except yaml.YAMLError as error:
        # The parser's own message quotes the line, which may be a token.
        line = f" at line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise Fatal(f"{source} is not valid YAML{line}; mend it or pass another with --kubeconfig") from error
    except Exception as error:  # On a malformed kubeconfig, the loader can raise any exception.
        cause = error if isinstance(error, config.ConfigException | OSError | ValueError) else "it is not a kubeconfig"
        raise Fatal(f"cannot use {source}: {cause}; check --kubeconfig and --context") from error
    finally:
        logging.getLogger(config.__name__).removeHandler(failures)
    return credentials


def _from_configuration(found: Configuration) -> Credentials:
    if not found.host.startswith(("https://", "http://")):
        raise ValueError("the server's address does not start with https://")
    try:
        (URL(found.host).raw_host or ".").encode("idna")
    except ValueError:
        raise ValueError("the server's address has no usable host and port") from None
    files = (found.ssl_ca_cert, found.cert_file, found.key_file)
    return Credentials(
        server=found.host,
        authorization=found.api_key.get("BearerToken", "").strip() or None,
        ca_file=found.ssl_ca_cert,
        cert_file=found.cert_file,
        key_file=found.key_file,
        verify=found.verify_ssl,
        server_name=found.tls_server_name,
        proxy=found.proxy,
        certificates=tuple(Path(file).read_bytes() for file in files if file),
    )


class _LoggedErrors(logging.Handler):
    """Collects the kubeconfig loader's errors. If an exec plugin fails, it only logs, and returns no credentials."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.messages: list[str] = []
        logging.getLogger(config.__name__).propagate = False

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())
