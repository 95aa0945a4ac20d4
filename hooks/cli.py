"""`python -m hooks`: tools for a hook's author. An error is one line, and text from a service is escaped."""

import asyncio
import contextlib
import json
import logging
import re
import signal
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import click
import durationpy

from hooks.credentials import CredentialFiles
from hooks.errors import HookError, printable
from hooks.openapi import document
from hooks.plugin import PluginHook
from hooks.samples import sample_reviews
from hooks.wire import Format

_FILE = click.Path(path_type=Path)


def _seconds(_context: click.Context, _option: click.Parameter, text: str) -> float:
    with contextlib.suppress(ValueError, OverflowError):
        if (seconds := float(durationpy.from_str(text.strip()).total_seconds())) > 0:
            return seconds
    raise click.ClickException(f"--timeout is {text!r}: give a positive duration with its unit, such as 10s or 500ms")


def _host_and_port(_context: click.Context, _option: click.Parameter, text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[(.+)\]|([^:/]*)):([0-9]{1,5})", text.strip())
    if not match or int(match[3]) > 65535:
        raise click.ClickException(f"--address is {text!r}: write HOST:PORT, such as 127.0.0.1:9000")
    # As in Go's flags, ":9000" means every interface.
    return match[1] or match[2] or "0.0.0.0", int(match[3])


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 120})
def main() -> None:
    """Serve, check and describe eviction hooks for taint-manager."""


@main.command()
@click.argument("target", metavar="MODULE:FUNCTION")
@click.option("--address", default="127.0.0.1:9000", callback=_host_and_port, metavar="HOST:PORT", help="Listen here.")
@click.option("--timeout", default="10s", callback=_seconds, metavar="DURATION", help="Fail a call that takes longer.")
@click.option("--cert-file", type=_FILE, help="Serve HTTPS with this PEM certificate.")
@click.option("--key-file", type=_FILE, help="The certificate's PEM key.")
@click.option("--client-ca-file", type=_FILE, help="Require a client certificate signed by this CA.")
@click.option("--token-file", type=_FILE, help="Require this bearer token.")
def serve(
    target: str,
    address: tuple[str, int],
    timeout: float,
    cert_file: Path | None,
    key_file: Path | None,
    client_ca_file: Path | None,
    token_file: Path | None,
) -> None:
    """Serve a Python function as a hook: POST on any path, and GET /healthz."""
    from hooks.server import serving  # The other commands need no server.

    files = CredentialFiles(ca=client_ca_file, token=token_file, cert=cert_file, key=key_file)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")

    async def run() -> None:
        stop = asyncio.Event()
        async with contextlib.aclosing(plugin), serving(plugin, *address, files) as url:
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
            click.echo(f"Serving {target} at {url}")
            await stop.wait()

    with _one_line_errors():
        # Load the plugin before our event loop starts, since its module may run a loop of its own on import. The short
        # start_timeout sends the 429 for a call that never began before taint-manager's own timeout expires, which
        # would count as a failure of the hook.
        plugin = PluginHook(target, timeout=timeout, start_timeout=min(timeout / 2, 1))
        asyncio.run(run())


@main.command()
@click.argument("url")
@click.option(
    "--format",
    "--hook-format",
    type=click.Choice(["review", "opa"], case_sensitive=False),
    default="review",
    help="The wire format.",
)
@click.option(
    "--timeout", "--hook-timeout", default="10s", callback=_seconds, metavar="DURATION", help="For each review."
)
@click.option("--ca-file", "--hook-ca-file", type=_FILE, help="Trust this PEM CA, and no other.")
@click.option("--token-file", "--hook-token-file", type=_FILE, help="Send this bearer token.")
@click.option("--cert-file", "--hook-cert-file", type=_FILE, help="Show this PEM client certificate.")
@click.option("--key-file", "--hook-key-file", type=_FILE, help="The client certificate's PEM key.")
def check(
    url: str,
    format: Format,
    timeout: float,
    ca_file: Path | None,
    token_file: Path | None,
    cert_file: Path | None,
    key_file: Path | None,
) -> None:
    """Send sample reviews, marked as dry runs, and say what is wrong with the answers. Exits 1 if any fails."""
    from hooks.check import Finding, examine  # The other commands need no client.
    from hooks.client import HttpHook

    samples = sample_reviews(datetime.now(UTC).replace(microsecond=0))

    async def run() -> list[Finding]:
        async with contextlib.aclosing(hook):
            return await asyncio.gather(*(examine(hook, review, format) for review in samples.values()))

    with _one_line_errors():
        credentials = CredentialFiles(ca=ca_file, token=token_file, cert=cert_file, key=key_file).read()
        hook = HttpHook(url, format=format, timeout=timeout, credentials=credentials)
    findings = asyncio.run(run())
    for name, finding in zip(samples, findings, strict=True):
        outcome = click.style(finding.outcome, fg="red" if finding.failed else "green")
        gap = " " * (9 - len(finding.outcome))
        click.echo(f"{name:<21}{outcome}{gap}{printable(finding.detail, 300)}".rstrip())
        for note in finding.notes:
            click.echo(f"{'':<30}{printable(note, 200)}")
    valid = sum(not finding.failed for finding in findings)
    click.echo(f"{valid} of {len(findings)} answers are valid.")
    if valid < len(findings):
        raise SystemExit(1)


@main.command()
def openapi() -> None:
    """Print the protocol's OpenAPI document."""
    click.echo(json.dumps(document(), indent=2))


@contextlib.contextmanager
def _one_line_errors() -> Iterator[None]:
    try:
        yield
    except HookError as error:
        raise click.ClickException(str(error)) from None
