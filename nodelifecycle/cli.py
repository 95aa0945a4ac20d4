"""The `node-lifecycle` executable."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from kubeloop import flags
from kubeloop.durations import format_duration
from kubeloop.process import command, run_controller
from kubeloop.report import find_leader
from nodelifecycle.controller import EVENT_SOURCE, NAME, NodeLifecycle
from nodelifecycle.settings import FLAG_FIELDS, Settings


def _setting(flag: str, type_: Any, text: str) -> Callable[[flags.F], flags.F]:
    default = getattr(Settings, flag.removeprefix("--").replace("-", "_"))
    shown = format_duration(default) if type_ is flags.POSITIVE_DURATION else str(default)
    return click.option(flag, type=type_, default=shown, help=text)


@click.group(invoke_without_command=True)
@_setting("--node-monitor-period", flags.POSITIVE_DURATION, "The pause between two checks of every node.")
@_setting("--node-monitor-grace-period", flags.POSITIVE_DURATION, "The silence after which a node is Unknown.")
@_setting("--node-startup-grace-period", flags.POSITIVE_DURATION, "The same for a node that has posted no status.")
@_setting("--node-eviction-rate", flags.number(0), "Nodes given a NoExecute taint a second, in each zone.")
@_setting("--secondary-node-eviction-rate", flags.number(0), "The same in a large zone that is partly disrupted.")
@_setting("--large-cluster-size-threshold", click.IntRange(0), "A zone with more nodes than this is large.")
@_setting("--unhealthy-zone-threshold", flags.number(0, 1), "The unhealthy share at which a zone is partly disrupted.")
@click.option("--rules", metavar="FILE", help="Node rules: taints for other conditions.")
@flags.boolean("--rules-only", default=False, help="Apply the rules, and leave all else to the built-in controller.")
@flags.process_flags(http_address="127.0.0.1:8081")
@click.pass_context
def cli(context: click.Context, /, **values: Any) -> None:
    """Watch nodes' heartbeats and conditions, and taint the unhealthy ones.

    Without a command it runs the controller. Every flag can be set in the environment: --log-level is
    NODE_LIFECYCLE_LOG_LEVEL.
    """
    if context.invoked_subcommand is None:
        settings = _settings(values)
        run_controller(NAME, EVENT_SOURCE, lambda runtime: NodeLifecycle(runtime, settings), values)


@cli.command()
@flags.connection_flags()
@flags.output_flag()
def status(output: str, **_: Any) -> None:
    """Show the leader's zones, brakes, silent nodes and queues."""
    from nodelifecycle.status import show  # Imported here, so that the controller never loads rich.

    show(command(NAME, lambda api, namespace: find_leader(api, NAME, namespace)), as_json=output == "json")


def _settings(values: dict[str, Any]) -> Settings:
    settings = Settings(**{name: values[name] for name in FLAG_FIELDS})
    if not values["rules"]:
        if settings.rules_only:
            raise click.UsageError("--rules-only has nothing to do without rules; add --rules FILE")
        return settings
    # Imported here, so that a process without rules never builds the pydantic models.
    from nodelifecycle.taints.rulefile import load_rules

    return dataclasses.replace(settings, rules=load_rules(Path(values["rules"]).expanduser()))


def main() -> None:
    flags.run_cli(cli, NAME)
