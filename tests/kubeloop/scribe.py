"""`Scribe` as an executable: python -m tests.kubeloop.scribe."""

import click

from kubeloop.flags import process_flags, run_cli
from kubeloop.process import run_controller
from tests.kubeloop.support import Scribe


@click.command()
@process_flags(http_address="127.0.0.1:0")
def scribe(**flags):
    run_controller("scribe", "scribe", Scribe, flags)


if __name__ == "__main__":
    run_cli(scribe, "scribe")
