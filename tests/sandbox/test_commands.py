import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from kubesandbox import cli, objects
from kubesandbox.binaries import cache_folder, program
from kubesandbox.cluster import executable
from kubesandbox.waiting import wait_for
from tests.sandbox.test_cluster import is_running

SANDBOX = executable("taint-sandbox")


def sandbox(*arguments, env=None):
    return subprocess.run([SANDBOX, *arguments], capture_output=True, text=True, env=env)


def heed_ctrl_c():
    """Restore SIGINT's default, since a child of a test run in the background would inherit that it is ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.fixture
def alone(tmp_path):
    """An environment that shares the fetched programs, but sees no sandbox that runs elsewhere on this machine."""
    program("etcd")
    (tmp_path / "kube-taint-manager").mkdir()
    (tmp_path / "kube-taint-manager/programs").symlink_to(cache_folder() / "programs")
    return os.environ | {"XDG_CACHE_HOME": str(tmp_path)}


def test_the_demo_tells_its_story_in_plain_lines_and_passes_its_checks():
    done = sandbox("demo")

    assert done.returncode == 0, done.stdout + done.stderr
    assert "\x1b" not in done.stdout
    assert re.search(r"pod shop/web-\S+: Terminating on worker-1, evicted", done.stdout)
    assert "pod shop/db-0: NotReady on worker-1, held: " in done.stdout
    assert "pod shop/db-0: Ready on worker-4" in done.stdout
    assert "ok      db-0's old volume is retained" in done.stdout


def rehearse_a_drain(kubectl, env, printed):
    def run(*words):
        return subprocess.run(words, capture_output=True, text=True, env=env)

    manager, drain = executable("taint-manager"), [*kubectl, "drain", "worker-3", "--pod-selector=app=db"]
    checked = run(manager, "check")
    assert re.search(r"drains +ok +the webhook guards default, shop\noverrides +ok +they are on", checked.stdout)
    assert "mine says no" in run(*drain, "--timeout=8s").stderr
    assert not printed("db-2: (Terminating|Pending|gone)")
    assert re.search("If drained +evict", run(manager, "approve", "shop/db-2", "--timeout=0").stdout)
    assert run(*drain, "--timeout=60s").returncode == 0
    wait_for(lambda: printed("worker-3: Ready, cordoned"))
    assert run(*kubectl, "uncordon", "worker-3").returncode == 0
    wait_for(lambda: printed("(?s)cordoned.*db-2: Ready on worker-3"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("up --nodes=2", "from 3, which the shop's database needs, to 30"),
        ("up --nodes=31", "from 3, which the shop's database needs, to 30"),
        ("up --zones=5", "no more than --nodes, which is 4"),
        ("up --zones=0", "--zones must be from 1 to 10"),
        ("up -- --webhook-address=127.0.0.1:1", "sets the --webhook- flags itself"),
        ("fail", "name the nodes or give --zone"),
    ],
)
def test_what_the_sandbox_cannot_run_is_refused_before_anything_starts(arguments, cause, monkeypatch):
    monkeypatch.setattr(cli, "prepare_for_a_cluster", pytest.fail)

    done = CliRunner().invoke(cli.sandbox, arguments)

    assert (done.exit_code, cause in done.stderr) == (2, True)


def test_up_runs_your_hook_is_driven_from_another_terminal_and_leaves_nothing_after_ctrl_c(alone, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from hooks import veto\n\ndef review(review):\n    return veto('mine says no')\n"
    )
    output = tmp_path / "output"

    def printed(pattern):
        assert up.poll() is None, output.read_text()
        return re.search(pattern, output.read_text())

    with output.open("w") as file:
        up = subprocess.Popen(
            [SANDBOX, "up", "--nodes=6", "--zones=3", "--hook-plugin", "mine:review"],
            stdout=file,
            stderr=file,
            env=alone,
            cwd=tmp_path,
            preexec_fn=heed_ctrl_c,
        )
    try:
        kubeconfig = Path(wait_for(lambda: printed(r"export KUBECONFIG=(\S+)\n"), timeout=120)[1])
        kubectl = [program("kubectl"), f"--kubeconfig={kubeconfig}", f"--cache-dir={tmp_path}"]
        rehearse_a_drain(kubectl, alone | {"KUBECONFIG": str(kubeconfig)}, printed)
        subprocess.run([*kubectl, "taint", "node", "worker-2", "example.com/x:NoExecute"], check=True)
        assert sandbox("fail", "worker-1", env=alone).returncode == 0
        assert "choose from worker-1, worker-2, worker-3" in sandbox("fail", "worker-9", env=alone).stderr
        wait_for(lambda: printed("on worker-2, held: .*mine says no"))
        wait_for(lambda: printed(f"worker-1: Unknown, kubelet silent, tainted {objects.UNREACHABLE}"))
        assert not printed(objects.OUT_OF_SERVICE)
        assert sandbox("power-off", "worker-1", env=alone).returncode == 0
        wait_for(lambda: printed(f"worker-1: Unknown, kubelet powered off, tainted {objects.OUT_OF_SERVICE}"))
        assert "is off already" in sandbox("fail", "worker-1", env=alone).stderr
        assert "choose from a, b, c" in sandbox("recover", "--zone=d", env=alone).stderr
        assert sandbox("recover", "--zone=a", env=alone).stdout == "worker-1 is up\nworker-4 is up\n"
        wait_for(lambda: printed(r"(?s)kubelet silent.*worker-1: Ready, kubelet running\n"))

        children = psutil.Process(up.pid).children(recursive=True)
        assert {"etcd", "kube-apiserver"} <= {child.name() for child in children}
        up.send_signal(signal.SIGINT)
        assert up.wait(30) == 0
    finally:
        up.kill()

    assert not kubeconfig.parent.exists()
    wait_for(lambda: not any(map(is_running, children)))
    assert "Traceback" not in output.read_text()


def test_fail_says_how_to_start_a_sandbox_when_only_a_stale_file_is_left(alone, tmp_path):
    (tmp_path / "kube-taint-manager/running").mkdir()
    (tmp_path / "kube-taint-manager/running/1.sandbox").write_text(str(tmp_path / "gone"))

    done = sandbox("fail", "worker-1", env=alone)

    assert done.returncode == 1
    assert done.stderr == "taint-sandbox: no sandbox is running: start one with `taint-sandbox up`\n"


def test_a_missing_extra_gets_one_line_with_the_cure():
    script = "import sys; sys.modules.update(rattler=None, cryptography=None); from kubesandbox.cli import main; main()"

    done = subprocess.run([sys.executable, "-c", script, "demo"], capture_output=True, text=True)

    assert done.returncode == 1
    assert done.stderr == "taint-sandbox: the sandbox needs its extra: in a clone, run pip install '.[sandbox]'\n"
