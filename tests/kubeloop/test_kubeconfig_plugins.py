"""Exec plugins, beside the real kubectl."""

import asyncio
import os
import pty
import subprocess
import time

import psutil
import pytest

from kubeloop.clock import timestamp
from kubeloop.credentials import load_credentials
from kubeloop.errors import ApiError, Fatal
from kubeloop.transport import HttpTransport
from kubesandbox.binaries import program
from kubesandbox.cluster import executable
from kubesandbox.waiting import wait_for
from tests.kubeloop.kubeconfigs import SECRET, V1, V1BETA1, Laptop, Plugin, load, review, who


@pytest.fixture
def laptop(shared_control_plane, tmp_path, monkeypatch, capfd):
    """`capfd` keeps stderr from being a terminal under `pytest -s`."""
    return Laptop(shared_control_plane[0], tmp_path, monkeypatch)


@pytest.fixture
def plugin(laptop):
    plugin = Plugin(laptop.home / ".kube/bin/plugin")
    plugin.answer(**laptop.token("alice"))
    laptop.use(plugin.user())
    return plugin


@pytest.mark.parametrize(
    "fields",
    [
        {"apiVersion": V1, "args": None, "env": None},
        {"apiVersion": V1BETA1, "interactiveMode": None},
        {"apiVersion": V1, "interactiveMode": "IfAvailable", "provideClusterInfo": True},
        {"apiVersion": V1, "args": ["a b", "$HOME", ""], "env": [{"name": "REGION", "value": "north"}]},
    ],
)
def test_a_plugin_is_told_what_kubectl_tells_it(laptop, plugin, fields):
    laptop.setenv("REGION", "inherited")
    plugin.answer(fields["apiVersion"], **laptop.token("alice"))
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": ["a"]}}]
    laptop.use(plugin.user(**fields), {"tls-server-name": "localhost", "extensions": extensions})

    laptop.both_are("alice")

    theirs, ours = plugin.calls
    assert ours == theirs


def test_a_command_is_beside_the_kubeconfig_or_on_our_own_path(laptop, plugin):
    laptop.use(plugin.user(command="./bin/plugin"))
    laptop.both_are("alice")

    laptop.use(plugin.user(command="plugin", env=[{"name": "PATH", "value": str(plugin.path.parent)}]))
    laptop.both_refuse("'plugin' is missing")

    laptop.setenv("PATH", str(plugin.path.parent))
    laptop.both_are("alice")


def test_a_plugins_token_can_impersonate(laptop, plugin):
    laptop.use(plugin.user() | {"as": "bob"})
    laptop.both_are("bob")


def test_a_token_takes_the_plugins_place(laptop, plugin):
    laptop.use(plugin.user() | laptop.token("bob"))

    laptop.both_are("bob")

    assert plugin.calls == []


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"apiVersion": "client.authentication.k8s.io/v1alpha1"}, "v1alpha1'; use"),
        ({"apiVersion": V1BETA1}, "its apiVersion is not"),
        ({"interactiveMode": None}, "no valid interactiveMode"),
        ({"interactiveMode": "Always"}, "run this in a terminal"),
        ({"command": "./absent", "installHint": "Get it\nfrom us"}, "missing or not executable; Get it from us"),
    ],
)
def test_a_plugin_that_is_set_up_wrongly_is_refused(laptop, plugin, fields, words):
    laptop.use(plugin.user(**fields))
    laptop.both_refuse(words)


@pytest.mark.parametrize(
    ("status", "words"),
    [
        ({}, "neither a token nor a certificate"),
        ({"token": SECRET, "clientKeyData": SECRET}, "only one of"),
        ({"clientCertificateData": SECRET, "clientKeyData": SECRET}, "matching pair"),
        ({"token": SECRET, "expirationTimestamp": "tomorrow"}, "expirationTimestamp"),
    ],
)
def test_an_unusable_answer_is_refused(laptop, plugin, status, words):
    plugin.answer(**status)
    laptop.both_refuse(words)


@pytest.mark.parametrize("script", ["true", f"echo {SECRET}", f'echo \'{{"token": "{SECRET}\''])
def test_other_output_is_refused_and_not_quoted(laptop, plugin, script):
    plugin.script(script)
    laptop.both_refuse("no usable ExecCredential")


def test_a_failure_is_one_line_with_the_plugins_words_and_without_its_secrets(laptop, plugin):
    answer = plugin.path.with_suffix(".answer")
    plugin.script(f'cat {answer}; echo "$1 $KEY" >&2; cat {answer} >&2; echo "\nsession has expired" >&2; exit 3')
    laptop.use(plugin.user(args=[f"--secret={SECRET}"], env=[{"name": "KEY", "value": "open sesame"}]))

    line = laptop.both_refuse("session has expired; log in again")

    assert "failed with status 3: --secret=*** *** " in line
    assert answer.read_text().split('"')[-2] not in line


@pytest.mark.parametrize(("mode", "typed"), [("Always", "123456"), ("IfAvailable", "123456"), ("Never", "")])
def test_a_plugin_may_prompt_at_a_terminal(laptop, plugin, mode, typed):
    plugin.script('printf "Code: " >&2; read code; echo "$code $KUBERNETES_EXEC_INFO" >> heard; exit 1')
    laptop.use(plugin.user(interactiveMode=mode))

    for command in ([program("kubectl"), "get", "--raw=/version"], [executable("node-lifecycle"), "status"]):
        keyboard, terminal = pty.openpty()
        with os.fdopen(keyboard, "r+b", buffering=0) as person, os.fdopen(terminal, "rb"):
            person.write(b"123456\n" * 5)
            assert subprocess.run(command, stdin=terminal, stderr=terminal, timeout=60).returncode == 1
            assert b"Code: " in person.read(4096)

    heard = [line for line in (laptop.home / "heard").read_text().splitlines() if line]
    assert len(heard) >= 2
    assert {(line.split(" ")[0], "true" in line) for line in heard} == {(typed, bool(typed))}


@pytest.mark.parametrize(("lifetime", "runs"), [(None, 1), (900, 1), (90, 3), (-10, 3)])
def test_a_reload_runs_the_plugin_only_when_its_token_is_about_to_expire(laptop, plugin, lifetime, runs):
    plugin.answer(**laptop.token("alice"), expirationTimestamp=lifetime and timestamp(time.time() + lifetime))

    last = load(previous=load(previous=load()))

    assert (who(last)["username"], len(plugin.calls)) == ("alice", runs)


def test_a_reload_runs_the_plugin_after_a_401_or_an_edit_and_fails_if_it_fails(laptop, plugin):
    first = load()
    plugin.answer(**laptop.token("bob"))
    assert who(load(previous=first, rejected=True))["username"] == "bob"

    laptop.use(plugin.user(args=["--role=bob"]))
    assert who(load(previous=first))["username"] == "bob"

    plugin.script("exit 1")
    with pytest.raises(Fatal, match="failed with status 1"):
        load(previous=first)


async def test_a_transport_reruns_the_plugin_only_after_a_401_and_keeps_its_impersonation(laptop, plugin, monkeypatch):
    async def until(condition):
        await asyncio.to_thread(wait_for, condition)

    warnings = []
    monkeypatch.setattr("kubeloop.transport.log.warning", lambda _, cause: warnings.append(cause))
    laptop.use(plugin.user() | {"as": "bob"})
    plugin.answer(token="revoked")
    transport = HttpTransport(await load_credentials(None, None), user_agent="test")
    rotation = asyncio.create_task(transport.follow_rotation(None, None))

    plugin.answer(**laptop.token("admin"))
    with pytest.raises(ApiError, match="401"):
        await review(transport)
    await until(lambda: "revoked" not in transport.credentials.authorization)
    rotation.cancel()

    monkeypatch.setattr("kubeloop.transport._RELOAD_SECONDS", 0.5)
    renewed = transport.credentials
    rotation = asyncio.create_task(transport.follow_rotation(None, None))
    await until(lambda: transport.credentials is not renewed)
    assert len(plugin.calls) == 2

    laptop.use(plugin.user())
    await until(lambda: any("another impersonation" in cause for cause in warnings))
    assert (await review(transport))["username"] == "bob"
    rotation.cancel()
    await transport.close()


async def test_a_plugin_that_hangs_is_killed_when_the_reload_gives_up(laptop, plugin):
    plugin.script("echo $$ > started; mv started pid; exec sleep 600")
    loading = asyncio.create_task(load_credentials(None, None))
    await asyncio.to_thread(wait_for, lambda: os.access("pid", os.F_OK))

    loading.cancel()

    await asyncio.to_thread(wait_for, lambda: not psutil.pid_exists(int((laptop.home / "pid").read_text())))
