"""Finds the API server and the credentials for it, as kubectl would, and never with more rights than were asked for."""

import base64
import json
import os
import re
import ssl
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote

from kubeloop import addresses, execplugin
from kubeloop.errors import Fatal
from kubeloop.kubeconfig import AuthProvider, Cluster, Selection, User, find, select
from kubeloop.text import plain
from kubeloop.tls import Certificates

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True)
class Credentials:
    server: str
    authorization: str | None = field(repr=False)
    impersonation: tuple[tuple[str, str], ...]
    certificates: Certificates
    server_name: str | None
    proxy: str | None = field(repr=False)
    context: str
    user_origin: tuple[str, Path] | None
    issued: execplugin.Issued | None = None
    """The exec plugin's answer, so that a reload need not run it again."""

    @property
    def headers(self) -> list[tuple[str, str]]:
        """What every request must carry. It is a list because a header's name may be repeated."""
        return [*([("Authorization", self.authorization)] if self.authorization else []), *self.impersonation]

    def ssl_context(self) -> ssl.SSLContext:
        return self.certificates.ssl_context()


def default_namespace() -> str:
    own = _SERVICE_ACCOUNT / "namespace"
    return own.read_text().strip() if own.exists() else "kube-system"


async def load_credentials(
    kubeconfig: str | None, context: str | None, *, previous: Credentials | None = None, rejected: bool = False
) -> Credentials:
    """Use the first of `--kubeconfig`, `KUBECONFIG`, the pod's service account and `~/.kube/config`.

    A reload passes the `previous` credentials, and whether the API server has `rejected` them. It stays with their
    context, and raises Fatal if the server, the user or the impersonation has changed.
    """
    in_cluster = not (kubeconfig or os.environ.get("KUBECONFIG")) and os.environ.get("KUBERNETES_SERVICE_HOST")
    paths = [] if in_cluster else find(kubeconfig)
    source = f"kubeconfig {os.pathsep.join(map(str, paths))}" if paths else "the pod's service account"
    try:
        selection = select(paths, previous.context if previous else context) if paths else _service_account(context)
        credentials = _from_selection(selection)
        if previous:
            _require_same_identity(previous, credentials)
        # As in client-go, any other credential takes the plugin's place.
        if selection.user.exec and not (credentials.authorization or credentials.certificates.cert):
            invocation = execplugin.Invocation(selection.user.exec, selection.cluster, credentials.certificates.ca)
            issued = previous.issued if previous and not rejected else None
            if not (issued and issued.serves(invocation)):
                issued = await execplugin.run(invocation)
            return _with_issued(credentials, issued)
        return credentials
    except Fatal as error:
        raise Fatal(plain(f"cannot use {source}: {error}", 2048)) from None


def _service_account(context: str | None) -> Selection:
    if context:
        raise Fatal("it has no contexts; leave out --context, or pass --kubeconfig too")
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT")
    if not port:
        raise Fatal("KUBERNETES_SERVICE_PORT is not set; set it, or pass --kubeconfig")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = Cluster(server, certificate_authority=str(_SERVICE_ACCOUNT / "ca.crt"))
    return Selection(cluster, User(token_file=str(_SERVICE_ACCOUNT / "token")))


def _require_same_identity(previous: Credentials, fresh: Credentials) -> None:
    # A kubeconfig that is half written can lack its `as`, or uncover a user of the same name in the next file.
    for what, old, new in (
        ("server", previous.server, fresh.server),
        ("user", previous.user_origin, fresh.user_origin),
        ("impersonation", previous.impersonation, fresh.impersonation),
    ):
        if old != new:
            raise Fatal(f"it now names another {what}; restart to follow it")


def _from_selection(selection: Selection) -> Credentials:
    cluster, user = selection.cluster, selection.user
    server = addresses.server_url(cluster.server)
    authorization, certificates = _authorization(user), _certificates(cluster, user)
    if server.scheme == "http" and (authorization or certificates.cert or user.exec):
        # kubectl leaves the credentials out. Behind `kubectl proxy` it then has the rights of whoever runs the proxy.
        raise Fatal(
            "credentials are not sent over plain http; start the server's address with https://, or remove them"
        )
    return Credentials(
        server=str(server).rstrip("/"),
        authorization=authorization,
        impersonation=_impersonation(user),
        certificates=certificates,
        server_name=cluster.tls_server_name or None,
        proxy=addresses.proxy_for(server, cluster.proxy_url),
        context=selection.context,
        user_origin=selection.user_origin,
    )


def _with_issued(credentials: Credentials, issued: execplugin.Issued) -> Credentials:
    status = issued.status
    cert, key = status.client_certificate_data.encode(), status.client_key_data.encode()
    return replace(
        credentials,
        authorization=_bearer(status.token, "the exec plugin's token") if status.token else None,
        certificates=replace(credentials.certificates, cert=cert, key=key),
        issued=issued,
    )


def _authorization(user: User) -> str | None:
    if user.auth_provider and user.exec:
        raise Fatal("the user has both auth-provider and exec; remove auth-provider")
    if user.username or user.password:
        if user.token or user.token_file:
            raise Fatal("the user has both a token and a username or password; keep one")
        if user.username:
            return "Basic " + base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
    if user.token_file:
        return _bearer(_read("tokenFile", user.token_file).decode("utf-8-sig", errors="replace"), "tokenFile")
    if user.token:
        return _bearer(user.token, "token")
    return _bearer(_id_token(user.auth_provider), "id-token") if user.auth_provider else None


def _bearer(token: str, source: str) -> str:
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise Fatal(
            f"{source} is blank, or has line breaks or other characters that no token has; give the token alone"
        )
    return f"Bearer {token}"


def _id_token(provider: AuthProvider) -> str:
    """The `oidc` provider's token, while it lasts. Refreshing can use up the refresh token, which we could not save."""
    if provider.name != "oidc":
        raise Fatal(f"the auth-provider {provider.name!r} is not supported; use your provider's exec plugin")
    token = provider.config.get("id-token", "")
    try:
        if json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"] > time.time():
            return token
    except (ValueError, LookupError, TypeError):
        pass
    raise Fatal("the auth-provider's id-token is missing or expired; run kubectl to refresh it, or use an exec plugin")


def _impersonation(user: User) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-Uid", user.as_uid)] if user.as_uid else []
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in sorted(user.as_user_extra.items()):
        # The API server lowers the case of these names, and then undoes their percent-encoding.
        headers += [(f"Impersonate-Extra-{quote(key, safe='').lower()}", value) for value in values]
    if not (user.as_user or headers or user.as_user_extra):
        return ()
    if not user.as_user.strip():  # HTTP/1.1 trims a blank header to an empty one, which means no impersonation.
        raise Fatal("the impersonation names no user; set `as`")
    headers.insert(0, ("Impersonate-User", user.as_user))
    if not all(value.isprintable() for _, value in headers):
        raise Fatal("the impersonation has a line break or control character; remove it")
    return tuple(headers)


def _certificates(cluster: Cluster, user: User) -> Certificates:
    ca = _file_or_data("certificate-authority", cluster.certificate_authority, cluster.certificate_authority_data)
    if ca and cluster.insecure_skip_tls_verify:
        raise Fatal("the cluster has both a certificate-authority and insecure-skip-tls-verify; keep one")
    cert = _file_or_data("client-certificate", user.client_certificate, user.client_certificate_data)
    key = _file_or_data("client-key", user.client_key, user.client_key_data) if cert else b""
    if cert and not key:
        raise Fatal("the client-certificate has no key; set client-key or client-key-data")
    return Certificates(ca, cert, key, verify=not cluster.insecure_skip_tls_verify)


def _file_or_data(name: str, path: str, data: str) -> bytes:
    if path and data:
        raise Fatal(f"both {name} and {name}-data are set; keep one")
    try:
        return _read(name, path) if path else base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise Fatal(f"{name}-data is not base64; encode it, or name a file in {name}") from None


def _read(name: str, path: str) -> bytes:
    if re.search(r"-----BEGIN|LS0tLS1CRUdJT|/eyJ", path):  # PEM, PEM in base64, or a JWT, which no error may quote.
        raise Fatal(f"{name} seems to hold a file's contents; give the file's path")
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise Fatal(f"cannot read {name} {path}: {error.strerror}; check the path and its permissions") from None
    if not content.strip():  # An empty CA would mean trusting the system's, and an empty certificate being anonymous.
        raise Fatal(f"{name} {path} is empty; fill it in")
    return content
