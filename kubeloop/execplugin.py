"""Runs a kubeconfig's exec plugin, the program that prints a token or a client certificate."""

import asyncio
import base64
import json
import os
import re
import shutil
import time
from asyncio.subprocess import DEVNULL, PIPE
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec

from kubeloop.errors import Fatal
from kubeloop.kubeconfig import Cluster, Exec, parse_yaml

_GROUP = "client.authentication.k8s.io"
_RENEW_SECONDS = 120
"""Credentials are reloaded once a minute, so those that expire sooner than this may not last until the next reload."""


@dataclass(frozen=True, repr=False)
class Invocation:
    """All that a plugin is told. What it issued serves only while this stays the same."""

    plugin: Exec
    cluster: Cluster
    ca: bytes


class Status(msgspec.Struct, frozen=True, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str
    status: Status
    kind: Literal["ExecCredential"] = "ExecCredential"


@dataclass(frozen=True, repr=False)
class Issued:
    invocation: Invocation
    status: Status

    def serves(self, invocation: Invocation) -> bool:
        """Without an expiry, it serves until the API server rejects it."""
        expiry = self.status.expiration_timestamp
        return invocation == self.invocation and (expiry is None or expiry.timestamp() - time.time() > _RENEW_SECONDS)


async def run(invocation: Invocation) -> Issued:
    plugin = invocation.plugin
    if plugin.api_version not in (f"{_GROUP}/v1", f"{_GROUP}/v1beta1"):
        raise Fatal(f"the exec plugin has the apiVersion {plugin.api_version!r}; use {_GROUP}/v1 or v1beta1")
    interactive = _is_interactive(plugin)
    spec = {"interactive": interactive} | (
        {"cluster": _cluster_info(invocation)} if plugin.provide_cluster_info else {}
    )
    request = json.dumps({"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec})
    return Issued(invocation, _parse(plugin, await _output(plugin, request, interactive=interactive)))


def _is_interactive(plugin: Exec) -> bool:
    match plugin.interactive_mode or ("IfAvailable" if plugin.api_version.endswith("v1beta1") else ""):
        case "Never":
            return False
        case "Always" if not os.isatty(0):
            raise Fatal("the exec plugin has interactiveMode Always; run this in a terminal, or use IfAvailable")
        case "Always" | "IfAvailable":
            return os.isatty(0)
    raise Fatal("the exec plugin has no valid interactiveMode; set it to Never, IfAvailable or Always")


def _cluster_info(invocation: Invocation) -> dict[str, Any]:
    cluster = invocation.cluster
    info = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(invocation.ca).decode(),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    config = next((each.extension for each in cluster.extensions if each.name == f"{_GROUP}/exec"), None)
    return {key: value for key, value in info.items() if value} | {"config": config}


async def _output(plugin: Exec, request: str, *, interactive: bool) -> bytes:
    # Looked up here, because `subprocess` would search a PATH from the plugin's `env`, and kubectl searches its own.
    program = shutil.which(plugin.command)
    if program is None:
        cure = " ".join(plugin.install_hint.split()) or "install it, or mend its command"
        raise Fatal(f"the exec plugin {plugin.command!r} is missing or not executable; {cure}")
    try:
        process = await asyncio.create_subprocess_exec(
            program,
            *plugin.args,
            env={**os.environ, **{each.name: each.value for each in plugin.env}, "KUBERNETES_EXEC_INFO": request},
            stdin=None if interactive else DEVNULL,
            stdout=PIPE,
            # A person must see a login prompt at once. Without a person, stderr is our log.
            stderr=None if interactive or os.isatty(2) else PIPE,
        )
    except (OSError, ValueError) as error:
        raise Fatal(f"cannot start the exec plugin {plugin.command!r}: {error}; mend its command or env") from None
    try:
        output, complaint = await process.communicate()
    finally:
        if process.returncode is None:  # We were cancelled.
            process.kill()
    if process.returncode:
        said = f": {_last_words(plugin, complaint)}" if complaint else ""
        raise Fatal(f"the exec plugin {plugin.command!r} failed with status {process.returncode}{said}; log in again")
    return output


def _last_words(plugin: Exec, complaint: bytes) -> str:
    """The end of the plugin's stderr on one line. A plugin may echo its settings or a token, so those are masked."""
    text = complaint.decode(errors="replace")
    settings = [*(each.value for each in plugin.env), *(arg.split("=", 1)[-1] for arg in plugin.args)]
    for setting in sorted(settings, key=len, reverse=True):
        if len(setting) >= 6:  # Shorter ones would mask parts of ordinary words.
            text = text.replace(setting, "***")
    words = ("***" if re.search(r"(?=[\w+-]*\d)[\w+-]{16}", word) else word for word in text.split()[-60:])
    return " ".join(words)[-300:]


def _parse(plugin: Exec, output: bytes) -> Status:
    try:
        answer = msgspec.convert(parse_yaml(output), _ExecCredential)
        status = answer.status
        if answer.api_version != plugin.api_version:
            raise ValueError(f"its apiVersion is not the kubeconfig's {plugin.api_version}")
        if bool(status.client_certificate_data) != bool(status.client_key_data):
            raise ValueError("it has only one of a certificate and its key")
        if not status.token and not status.client_certificate_data:
            raise ValueError("it has neither a token nor a certificate")
    except (ValueError, msgspec.ValidationError) as error:
        raise Fatal(f"the exec plugin {plugin.command!r} gave no usable ExecCredential: {error}; mend it") from None
    return status
