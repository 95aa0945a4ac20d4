"""Serves a Python function as an HTTP hook. A review gets status 200 only if the function returned an Answer.

Rotated credential files take effect without a restart.
"""

import hmac
import logging
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from pydantic import ValidationError

from hooks.credentials import CredentialFiles, bearer, server_context
from hooks.errors import HookError, NotReached, printable
from hooks.models import Review
from hooks.plugin import PluginHook

# Room for the 256 KiB of annotations that Kubernetes allows, even if JSON escapes every character.
MAX_REVIEW_BYTES = 4 * 1024 * 1024

log = logging.getLogger(__name__)


@asynccontextmanager
async def serving(plugin: PluginHook, host: str, port: int, files: CredentialFiles) -> AsyncIterator[str]:
    """Serve on `host` and `port` while the context is open. Yields the URL."""
    tls = _tls_context(files)
    token_file = CredentialFiles(token=files.token)
    _required_authorization(token_file)

    async def review(request: web.Request) -> web.Response:
        try:
            _authenticate(request, token_file)
            return await _answer(request, plugin)
        except HookError as error:
            log.error("No answer: %s", error)
            status = 429 if isinstance(error, NotReached) else 500
            return web.Response(status=status, text="the hook failed: its log has the cause\n")

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    app = web.Application(client_max_size=MAX_REVIEW_BYTES)
    app.add_routes([web.get("/healthz", healthz), web.post("/{path:.*}", review)])
    runner = web.AppRunner(app, access_log=None, auto_decompress=False)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls).start()
        except OSError as error:
            raise HookError(f"cannot listen on {host}:{port} ({error.strerror}): choose another --address") from None
        host, port = runner.addresses[0][:2]
        yield f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
    finally:
        await runner.cleanup()


async def _answer(request: web.Request, plugin: PluginHook) -> web.Response:
    try:
        review = Review.model_validate_json(await request.read())
    except ValidationError as error:
        first = error.errors()[0]
        problem = printable(f"not an EvictionReview: {'.'.join(map(str, first['loc'])) or 'body'}: {first['msg']}", 300)
        log.warning("Refused a request: %s", problem)
        raise web.HTTPBadRequest(text=problem + "\n") from None
    answer = await plugin.review(review)
    pod = f"{review.pod.namespace}/{review.pod.name}{' (dry run)' if review.dry_run else ''}"
    log.info("%s", printable(f"{answer.decision} {pod}{answer.reason and ': '}{answer.reason}", 500))
    return web.json_response(text=answer.model_dump_json(exclude_defaults=True))


def _required_authorization(token_file: CredentialFiles) -> str | None:
    token = token_file.read().token
    return None if token is None else bearer(token)


def _authenticate(request: web.Request, token_file: CredentialFiles) -> None:
    required = _required_authorization(token_file)
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    given = f"{scheme.capitalize()} {token}".encode(errors="replace")
    if required is not None and not hmac.compare_digest(given, required.encode()):
        log.warning("Refused a request: its token is missing or wrong")
        raise web.HTTPUnauthorized(headers={"WWW-Authenticate": "Bearer"})


def _tls_context(files: CredentialFiles) -> ssl.SSLContext | None:
    if files.cert is None and files.key is None:
        if files.ca is not None:
            raise HookError("client certificates need TLS: give --cert-file and --key-file too")
        return None
    loaded = files.read()
    listening = current = server_context(loaded)

    def use_current_files(connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        nonlocal loaded, current
        try:
            if (found := files.read()) != loaded:
                loaded, current = found, server_context(found)
        except HookError as error:
            # During a rotation, the certificate and its key may briefly not match.
            log.warning("Keeping the previous certificate: %s", error)
        connection.context = current

    listening.sni_callback = use_current_files
    return listening
