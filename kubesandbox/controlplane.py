"""Real etcd and kube-apiserver, with tokens and kubeconfigs for them. Never touches the user's kubeconfig."""

import json
import os
import secrets
import shutil
import ssl
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import httpx

from kubesandbox import audit, credentials
from kubesandbox.api import Api, ApiError
from kubesandbox.binaries import kubernetes_version, program
from kubesandbox.errors import SandboxError
from kubesandbox.processes import Process, Workspace
from kubesandbox.proxy import Proxy
from kubesandbox.waiting import wait_for

ADMINS = ("system:masters",)
SERVICE_ADDRESS = "10.96.0.1"
"""The address of the Service `kubernetes`, where pods look for the API server."""

# etcd has no authentication here, so it listens on a Unix socket in the private folder. It requires the socket's name
# to look like host:port.
_ETCD_URL = "unix://etcd.sock:0"
_ETCD_PEER_URL = "unix://etcd-peer.sock:0"
_ETCD_MEMBER = (
    "--data-dir=etcd",
    f"--initial-advertise-peer-urls={_ETCD_PEER_URL}",
    f"--initial-cluster=default={_ETCD_PEER_URL}",
)
_SYSTEM_NAMESPACES = {"default", "kube-node-lease", "kube-public", "kube-system"}


class ControlPlane:
    """A context manager: the servers run from entry to exit."""

    etcd: Process
    apiserver: Process

    def __init__(
        self,
        *,
        audit: bool = False,
        audit_policy: Mapping[str, object] | None = None,
        apiserver_flags: Sequence[str] = (),
        etcd_flags: Sequence[str] = (),
        serves_pods: bool = False,
    ):
        """With `audit`, the API server logs requests by `audit_policy`, or else by `kubesandbox.audit.POLICY`.

        With `serves_pods`, pods get their account's token, and the API server listens on port 443 of `SERVICE_ADDRESS`
        instead of loopback. The caller provides that address, in a network namespace of its own.
        """
        self._serves_pods = serves_pods
        self._host = SERVICE_ADDRESS if serves_pods else "127.0.0.1"
        self._audits = audit
        self._audit_policy = audit_policy
        self._apiserver_flags = apiserver_flags
        self._etcd_flags = etcd_flags
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        try:
            self._open()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _open(self) -> None:
        self.workspace = Workspace()
        self._cleanup.callback(self.workspace.close)
        self.folder = self.workspace.folder
        self._audit_log = audit.AuditLog(self.folder / "audit.log")
        self.certificate, self.key = self.folder / "serving.crt", self.folder / "serving.key"
        credentials.write_loopback_certificate(self.certificate, self.key, also_for=self._host)
        credentials.write_key(self.folder / "service-accounts.key")
        self.trust = ssl.create_default_context(cafile=self.certificate)
        self.port = 443 if self._serves_pods else self.workspace.free_port()
        self.url = f"https://{self._host}:{self.port}"

        self._users = credentials.Users()
        self._cleanup.callback(self._users.close)
        self.token = secrets.token_hex(24)
        (self.folder / "tokens.csv").write_text(f"{self.token},{audit.ADMIN_USER},admin,{ADMINS[0]}\n")
        (self.folder / "token-webhook.json").write_text(credentials.kubeconfig_text(self._users.url, {}))
        (self.folder / "audit-policy.json").write_text(json.dumps(self._audit_policy or audit.POLICY))
        self.kubeconfig = self._write_kubeconfig(self.token, None)
        self.api = Api(self.url, self.token, self.trust)
        self._cleanup.callback(self.api.http.close)

        self._start_etcd()
        self._cleanup.callback(lambda: self.etcd.kill())
        self._start_apiserver()
        self._cleanup.callback(lambda: self.apiserver.kill())
        self._wait_ready()

    def restart_apiserver(self) -> None:
        """Kill it, if it runs, and wait until a new one is ready on the same port."""
        self.apiserver.kill()
        self._start_apiserver()
        self._wait_ready()

    def restart_etcd(self) -> None:
        """Kill it, if it runs, and wait until the API server is ready again. The data stays."""
        self.etcd.kill()
        self._start_etcd()
        self._wait_ready()

    def back_up_etcd(self) -> Path:
        """Save a snapshot for `restore_etcd`."""
        snapshot = self.workspace.new_file("snapshot", ".db")
        self._etcdctl("snapshot", "save", str(snapshot))
        return snapshot

    def restore_etcd(self, snapshot: Path, *, bump_revision: bool = False, restart_apiserver: bool = True) -> None:
        """Stop the API server, replace etcd's data with the snapshot, and wait until a new API server is ready.

        `bump_revision` leaves what etcdutl's `--bump-revision` and `--mark-compacted` do: a revision above every one
        from before the restore, and no history. Our etcd is too old for those flags, so it takes a write per revision.
        """
        if restart_apiserver:
            self.apiserver.kill()
        last_revision = self._next_revision()
        self.etcd.kill()
        shutil.rmtree(self.folder / "etcd")
        self._etcdctl("snapshot", "restore", str(snapshot), *_ETCD_MEMBER)
        self._start_etcd()
        if bump_revision:
            while self._next_revision() < last_revision:
                pass
            self.compact()
        if restart_apiserver:
            self._start_apiserver()
        self._wait_ready()

    def compact(self) -> None:
        """Drop etcd's history. Watches from an old version get 410 once the API server's cache has lost it too."""
        # Write first, since etcd refuses to compact twice at one revision.
        self._etcdctl("compact", "--physical", str(self._next_revision()))

    def token_for(self, user: str, groups: Sequence[str] = ADMINS) -> str:
        """A token of a user of that name, or of a ServiceAccount named `system:serviceaccount:NAMESPACE:NAME`."""
        match user.split(":"):
            case ["system", "serviceaccount", namespace, name]:
                path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
                return str(self.api.request("POST", path, {"spec": {"expirationSeconds": 86400}})["status"]["token"])
            case _:
                return self._users.new_token(user, groups)

    def kubeconfig_for(self, user: str, *, groups: Sequence[str] = ADMINS, proxy: Proxy | None = None) -> Path:
        """A kubeconfig holding `token_for(user)`. With `groups=()` a user may do only what RBAC grants it."""
        return self._write_kubeconfig(self.token_for(user, groups), proxy)

    def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        """Run kubectl as the administrator and return its output. Raises `SandboxError` with its complaint."""
        options = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder / 'kubectl-cache'}"]
        return _output_of([program("kubectl"), *options, *arguments], stdin=stdin, env={"KUBERC": "off"})

    def audit(self, **wanted: object) -> list[audit.Request]:
        """The logged requests with these fields, such as `verb="delete", resource="pods"`, oldest answer first."""
        return self._audit_log.select(wanted)

    def forget_audit(self) -> None:
        """Make `audit` start from now."""
        self._audit_log.forget()

    def _write_kubeconfig(self, token: str, proxy: Proxy | None) -> Path:
        text = credentials.kubeconfig_text(proxy.url if proxy else self.url, {"token": token}, self.certificate)
        return self.workspace.new_file("kubeconfig", ".json", text)

    def _etcdctl(self, *arguments: str) -> str:
        command = [str(program("etcdctl")), f"--endpoints={_ETCD_URL}", "--write-out=json", "--command-timeout=60s"]
        return _output_of([*command, *arguments], cwd=self.folder, env={"ETCDCTL_API": "3"})

    def _next_revision(self) -> int:
        """Write to a key that Kubernetes does not use, and return the revision of that write."""
        return int(json.loads(self._etcdctl("put", "/sandbox/revision", "-"))["header"]["revision"])

    def _start_server(self, name: str, flags: Sequence[str]) -> Process:
        # etcd 3.4 refuses to start on Arm without this variable.
        env = {"ETCD_UNSUPPORTED_ARCH": "arm64"}
        return Process(name, *self.workspace.spawn(name, [program(name), *flags], env=env, cwd=self.folder))

    def _start_etcd(self) -> None:
        for stale in self.folder.glob("etcd*.sock:0"):
            stale.unlink()
        self.etcd = self._start_server(
            "etcd",
            [
                *_ETCD_MEMBER,
                f"--listen-client-urls={_ETCD_URL}",
                f"--advertise-client-urls={_ETCD_URL}",
                f"--listen-peer-urls={_ETCD_PEER_URL}",
                "--unsafe-no-fsync",
                "--election-timeout=500",
                f"--quota-backend-bytes={8 << 30}",
                *self._etcd_flags,
            ],
        )

    def _start_apiserver(self) -> None:
        flags = [
            f"--etcd-servers={_ETCD_URL}",
            f"--bind-address={self._host}",
            f"--advertise-address={self._host}",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self.key}",
            "--token-auth-file=tokens.csv",
            "--authentication-token-webhook-config-file=token-webhook.json",
            "--authentication-token-webhook-version=v1",
            "--authentication-token-webhook-cache-ttl=24h",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=service-accounts.key",
            "--service-account-signing-key-file=service-accounts.key",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--profiling=false",
        ]
        if not self._serves_pods:
            flags += ["--disable-admission-plugins=ServiceAccount"]
        if self._audits:
            flags += ["--audit-policy-file=audit-policy.json", "--audit-log-path=audit.log"]
            flags += ["--audit-log-maxsize=100000"]  # Megabytes: never rotate under the reader.
        if kubernetes_version().startswith("1.29."):
            flags += ["--feature-gates=ValidatingAdmissionPolicy=true"]
            flags += ["--runtime-config=admissionregistration.k8s.io/v1beta1=true"]
        self.apiserver = self._start_server("kube-apiserver", [*flags, *self._apiserver_flags])

    def _wait_ready(self) -> None:
        def ready() -> bool:
            self.etcd.require_running()
            self.apiserver.require_running()
            try:
                if self.api.http.get("/readyz", timeout=3).status_code != 200:
                    return False
                namespaces = self.api.request("GET", "/api/v1/namespaces", timeout=3)["items"]
            except (httpx.TransportError, ApiError):
                return False
            return {namespace["metadata"]["name"] for namespace in namespaces} >= _SYSTEM_NAMESPACES

        wait_for(ready, "the API server to be ready", timeout=180, interval=0.1)


def _output_of(command: Sequence[str | Path], *, env: dict[str, str], stdin: str = "", cwd: Path | None = None) -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, cwd=cwd, env=os.environ | env)
    if done.returncode:
        raise SandboxError(f"{Path(command[0]).name} failed: {done.stderr.strip()}")
    return done.stdout
