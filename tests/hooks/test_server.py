import asyncio
import contextlib
import logging
import sys

import httpx
import pytest

from hooks import HookError, errors
from hooks.credentials import CredentialFiles, Credentials
from hooks.plugin import PluginHook
from hooks.server import MAX_REVIEW_BYTES, serving
from tests.hooks.support import DATABASE, WEB, ask, changed, eventually


@contextlib.asynccontextmanager
async def served(target="hooks.examples.local_storage:review", **files):
    async with (
        contextlib.aclosing(PluginHook(target, timeout=20)) as plugin,
        serving(plugin, "127.0.0.1", 0, CredentialFiles(**files)) as url,
    ):
        yield url


async def request(method, url, content=None):
    async with httpx.AsyncClient(trust_env=False, verify=False, timeout=20) as client:
        return await client.request(method, url, content=content)


@pytest.mark.parametrize("path", ["", "/review", "/a/b?c=d", "/healthz"])
async def test_a_post_to_any_path_is_a_review(path):
    async with served() as url:
        assert (await ask(url + path, DATABASE)).decision == "veto"


async def test_the_largest_annotations_that_kubernetes_allows_fit():
    async with served() as url:
        assert (await ask(url, changed(WEB, pod={"annotations": {"a": "\x01" * 256 * 1024}}))).decision == "approve"


@pytest.mark.parametrize(
    ("body", "status", "text"),
    [
        (b"<html>", 400, "Invalid JSON"),
        (b"{}", 400, "id: Field required"),
        (b" " * (MAX_REVIEW_BYTES + 1), 413, "Maximum"),
    ],
    ids=["html", "incomplete", "huge"],
)
async def test_what_is_not_a_review_is_refused_with_its_cause(body, status, text):
    async with served() as url:
        response = await request("POST", url, body)
    assert response.status_code == status
    assert text in response.text


async def test_a_function_that_raises_gives_500_and_its_traceback_stays_in_the_log(write_plugin, caplog):
    async with served(write_plugin("def review(r): raise KeyError('private')")) as url:
        response = await request("POST", url, WEB.model_dump_json())
    assert response.status_code == 500
    assert "private" not in response.text
    assert "KeyError: 'private'" in caplog.text


async def test_a_token_guards_reviews_but_not_probes_and_may_rotate(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    token = tmp_path / "token"
    token.write_text("t0ken-one\n")
    async with served(token=token) as url:
        assert (await request("GET", url + "/healthz")).status_code == 200
        assert (await ask(url, credentials=Credentials(token="t0ken-one"))).decision == "approve"
        token.write_text("t0ken-two\n")
        for credentials in (None, Credentials(token="t0ken-one")):
            with pytest.raises(HookError, match="status 401"):
                await ask(url, credentials=credentials)
        assert (await ask(url, credentials=Credentials(token="t0ken-two"))).decision == "approve"
        token.write_text("")
        with pytest.raises(HookError, match="status 500"):
            await ask(url)
    assert "t0ken" not in caplog.text


async def test_client_certificates_are_required_and_every_tls_file_may_rotate(ca, other_ca):
    def credentials(trusting, signed_by=None):
        cert, key = signed_by.issue() if signed_by else (None, None)
        return CredentialFiles(ca=trusting.file, cert=cert, key=key).read()

    cert, key = ca.issue()
    clients = cert.with_name("clients.pem")
    clients.write_bytes(ca.pem)
    async with served(cert=cert, key=key, ca=clients) as url:
        for refused in (credentials(ca), credentials(ca, other_ca)):
            with pytest.raises(HookError):
                await ask(url, credentials=refused)
        new_cert, new_key = other_ca.issue()
        new_cert.replace(cert)
        assert (await ask(url, credentials=credentials(ca, ca))).decision == "approve"
        new_key.replace(key)
        clients.write_bytes(other_ca.pem)
        assert (await ask(url, credentials=credentials(other_ca, other_ca))).decision == "approve"
        for refused in (credentials(other_ca), credentials(other_ca, ca)):
            with pytest.raises(HookError):
                await ask(url, credentials=refused)


async def test_a_server_with_no_free_thread_tells_its_caller_that_the_hook_was_not_reached(monkeypatch, write_plugin):
    monkeypatch.setattr("hooks.workers.MAX_THREADS", 2)
    async with served(write_plugin("calls = []\ndef review(r): calls.append(r); release.wait(); return veto()")) as url:
        hung = [asyncio.create_task(ask(url, DATABASE)) for _ in range(2)]
        module = sys.modules["my_plugin"]
        await eventually(lambda: len(module.calls) == 2)
        with pytest.raises(errors.NotReached, match="429"):
            await ask(url, WEB)
        module.release.set()
        await asyncio.gather(*hung)
