"""Asks a real API server "who am I?" twice with the same kubeconfig: through kubectl, and through our transport."""

import asyncio
import base64
import json
import os
import subprocess
import sys

import pytest
import yaml

from kubeloop.credentials import load_credentials
from kubeloop.errors import ApiError, Fatal
from kubeloop.transport import HttpTransport
from kubeloop.wire import Request
from kubesandbox.binaries import program

SECRET = "hunter-the-second"
V1, V1BETA1 = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"
_PLUGIN = f"""#!{sys.executable} -IS
import json, os, pathlib, sys
here = pathlib.Path(__file__)
with here.with_suffix(".calls").open("a") as calls:
    info = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
    print(json.dumps([sys.argv[1:], os.environ.get("REGION"), os.environ["HOME"], info]), file=calls)
print(here.with_suffix(".answer").read_text())
"""


def encoded(content):
    return base64.b64encode(content).decode()


def load(kubeconfig=None, context=None, **reload):
    return asyncio.run(load_credentials(kubeconfig and str(kubeconfig), context, **reload))


async def review(transport):
    """The user as the API server sees it."""
    path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
    body = b'{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}'
    response = await transport.send(Request("POST", path, body=body))
    if response.status != 201:
        raise ApiError.from_body(response.status, response.body)
    return json.loads(response.body)["status"]["userInfo"]


def who(credentials):
    async def ask():
        transport = HttpTransport(credentials, user_agent="test")
        try:
            return await review(transport)
        finally:
            await transport.close()

    return asyncio.run(ask())


class Plugin:
    """An exec plugin that records its calls and prints a prepared answer."""

    def __init__(self, path):
        self.path = path
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_text(_PLUGIN)
        path.chmod(0o700)
        path.with_suffix(".calls").touch()

    def answer(self, version=V1, **status):
        answer = {"apiVersion": version, "kind": "ExecCredential", "status": status}
        self.path.with_suffix(".answer").write_text(json.dumps(answer))

    def script(self, text):
        self.path.write_text(f"#!/bin/sh\n{text}\n")

    def user(self, **fields):
        return {"exec": {"apiVersion": V1, "command": str(self.path), "interactiveMode": "Never"} | fields}

    @property
    def calls(self):
        return [json.loads(line) for line in self.path.with_suffix(".calls").read_text().splitlines()]


class Laptop:
    """An empty home folder and environment, from which both clients are run."""

    def __init__(self, server, home, monkeypatch):
        self.server, self.home, self.setenv = server, home, monkeypatch.setenv
        self._kubectl = program("kubectl")
        for name in list(os.environ):
            if name.upper().endswith("_PROXY") or name.startswith(("KUBE", "SSL_CERT_")):
                monkeypatch.delenv(name)
        monkeypatch.chdir(home)
        self.setenv("HOME", str(home))
        self.closed_port = server.workspace.free_port()
        # Without a usable kubeconfig kubectl tries localhost:8080, which is not ours.
        self.setenv("KUBERNETES_MASTER", f"https://127.0.0.1:{self.closed_port}")

    def token(self, name):
        return {"token": self.server.token_for(name)}

    def config(self, user="alice", cluster=None, *, name="main", server=None):
        """A whole kubeconfig. `user` is its fields or a name, and `cluster` overrides fields of the sandbox's."""
        server = server or self.server
        cluster = {"server": server.url, "certificate-authority": str(server.certificate)} | (cluster or {})
        user = {"token": server.token_for(user)} if isinstance(user, str) else user
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        }

    def write(self, name, content):
        path = self.home / name
        path.parent.mkdir(exist_ok=True, parents=True)
        content = yaml.safe_dump(content) if isinstance(content, dict) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def use(self, user="alice", cluster=None):
        return self.write(".kube/config", self.config(user, cluster))

    def kubectl(self, kubeconfig=None, context=None):
        """The user that kubectl gets to be, or None if it fails."""
        flags = [f"--{name}={value}" for name, value in (("kubeconfig", kubeconfig), ("context", context)) if value]
        line = [self._kubectl, "auth", "whoami", "--output=json", *flags]
        done = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
        return None if done.returncode else json.loads(done.stdout)["status"]["userInfo"]

    def both_are(self, name, *flags):
        theirs, ours = self.kubectl(*flags), who(load(*flags))
        assert ours == theirs
        assert ours["username"] == name
        return ours

    def we_refuse(self, words, *flags):
        with pytest.raises((Fatal, ApiError)) as refusal:
            who(load(*flags))
        line = str(refusal.value)
        assert words in line
        assert "\n" not in line and SECRET not in line
        return line

    def both_refuse(self, words, *flags):
        assert self.kubectl(*flags) is None
        return self.we_refuse(words, *flags)
