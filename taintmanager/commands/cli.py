"""The commands' flags. Each imports its body when it runs, so that the controller's start pays for none of them."""

from typing import Any

import click

from kubeloop import flags
from kubeloop.process import command

NAME = "taint-manager"


def _common_flags(function: flags.F) -> flags.F:
    formats = click.Choice(["table", "json"], case_sensitive=False)
    output = click.option("-o", "--output", type=formats, default="table", help="How to print it.")
    return flags.connection_flags()(output(function))


@click.command()
@click.option("-w", "--watch", is_flag=True, help="Keep it up to date until interrupted.")
@_common_flags
def status(watch: bool, output: str, **_: Any) -> None:
    """Show tainted nodes, countdowns, held pods, stuck pods and brakes."""
    from taintmanager.commands.status import follow, show

    command(NAME, lambda api, namespace: (follow if watch else show)(api, namespace, as_json=output == "json"))


COMMANDS = (status,)
