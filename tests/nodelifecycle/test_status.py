import json

import msgspec
import pytest

from kubeloop.errors import Fatal
from kubeloop.report import Leader, Report
from nodelifecycle.settings import Settings
from nodelifecycle.status import show
from nodelifecycle.summary import summarize
from tests.nodelifecycle.support import node


def leader(*nodes, alive=True):
    summary = summarize(Settings(), nodes, {}, late=(), all_zones_down=False)
    return Leader("kube-system", Report("[red]me", "1", True, 0, msgspec.Raw(msgspec.json.encode(summary))), alive)


@pytest.mark.parametrize("as_json", [False, True])
def test_names_stay_text(capsys, as_json):
    show(leader(node("[/bold]:smile:\x1b[2J", "Unknown")), as_json=as_json)

    printed = capsys.readouterr().out
    assert "[/bold]:smile:" in printed
    assert "[red]me" in printed
    assert "\x1b" not in printed


def test_a_dead_leaders_report_is_shown_and_is_an_error(capsys):
    with pytest.raises(Fatal, match="no replica leads"):
        show(leader(alive=False), as_json=True)

    assert json.loads(capsys.readouterr().out)["leader"]["alive"] is False
