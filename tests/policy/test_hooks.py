"""Hooks with the real executable: a Secret, Open Policy Agent and a plugin."""

import json
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources

from kubesandbox.binaries import program
from kubesandbox.hookserver import approve
from kubesandbox.objects import toleration
from kubesandbox.waiting import wait_for
from tests.hooks.conftest import Authority
from tests.policy.support import BROKEN, install, policy, secret, start, wait_held, wait_status, wait_survivors


@contextmanager
def guarded_hook(tls, answers):
    """Over TLS, gives each Authorization header its answer, and 401 to the others."""

    class Reviews(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            answer = answers.get(self.headers["Authorization"])
            body = json.dumps(answer).encode()
            self.send_response(200 if answer else 401)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Reviews) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}/review"
        finally:
            server.shutdown()


def test_a_missing_secret_holds_and_says_why_and_its_credentials_are_used_rotated_and_never_shown(cluster, tmp_path):
    servers, clients = Authority(tmp_path), Authority(tmp_path)

    def credentials(token):
        cert, key = clients.issue()
        return {"ca.crt": servers.pem.decode(), "token": token, "tls.crt": cert.read_text(), "tls.key": key.read_text()}

    old, new = credentials("old-s3cret\n"), credentials("new-s3cret")
    answers = {
        "Bearer old-s3cret": {"decision": "veto", "reason": "known, but not yet", "retryAfterSeconds": 1},
        "Bearer new-s3cret": {"decision": "approve"},
    }
    cluster.add_node("a")
    cluster.add_pod("db", "a")
    with guarded_hook(servers.server_context(clients=clients), answers) as url:
        # Were a missing Secret a mere hook failure, this failure policy would evict.
        hook = {"url": f"{url}?key=url-s3cret", "secretName": "db-hook", "failurePolicy": "Evict"}
        install(cluster, policy("db", hook=hook))
        manager = start(cluster, "--log-level=debug")
        cluster.taint("a", BROKEN)
        shown = [wait_held(cluster, "db", "PolicyUnusable", "db-hook")]
        shown.append(wait_status(cluster, "db", Ready="False", heldPods=1)["status"])
        assert "db-hook" in shown[-1]["conditions"][0]["message"]

        cluster.create(secret("db-hook", old))
        wait_held(cluster, "db", "Vetoed", "known, but not yet")
        wait_status(cluster, "db", Ready="True", HookHealthy="True")

        cluster.api.patch("secrets", "db-hook", {"stringData": new}, "kube-system")
        wait_survivors(cluster)

    shown += [manager.logs(), manager.metrics(), cluster.api.items("events"), cluster.api.items("configmaps")]
    for hidden in ("s3cret", old["tls.key"].splitlines()[1], new["tls.key"].splitlines()[1]):
        assert hidden not in str(shown)


def test_a_real_opa_decides_and_an_undefined_rule_is_a_failure(cluster):
    address = f"127.0.0.1:{cluster.workspace.free_port()}"
    rego = resources.files("hooks.examples") / "local_storage.rego"
    command = [program("opa"), "run", "--server", "--skip-version-check", f"--addr={address}", str(rego)]
    opa = cluster.serve("opa", command, ready_url=f"http://{address}/health")
    cluster.add_node("a")
    cluster.add_pod("web", "a")
    cluster.add_pod("db", "a", volumes=[{"name": "data", "hostPath": {"path": "/data"}}])
    undefined = {"url": f"{opa.url}/v1/data/eviction/misspelt", "format": "OPA"}
    for name in ("held", "let-go"):
        cluster.add_pod(name, "a", labels={"app": name})
    install(
        cluster,
        policy("opa", priority=-1),
        policy("held", app="held", hook=undefined),
        policy("let-go", app="let-go", hook=undefined | {"failurePolicy": "Evict"}),
    )
    opa.wait_ready()
    start(cluster, "--hook-format=opa", f"--hook-url={opa.url}/v1/data/eviction/review")

    cluster.taint("a", BROKEN)

    wait_held(cluster, "db", "Vetoed", "db has local storage on a: data")
    wait_held(cluster, "held", "HookFailed", "undefined")
    wait_survivors(cluster, "db", "held")
    wait_status(cluster, "opa", HookHealthy="True", heldPods=1, evictedPods=1)
    wait_status(cluster, "held", Ready="True", HookHealthy="False", heldPods=1)


def test_a_plugin_file_is_imported_off_the_controllers_loop(cluster, tmp_path):
    plugin = tmp_path / "plugin.py"
    plugin.write_text(
        "import asyncio, hooks\n"
        "reason = asyncio.run(asyncio.sleep(0, 'fetched on import'))\n"
        "def review(review): return hooks.veto(reason)\n"
    )
    cluster.add_node("a")
    cluster.add_pod("db", "a")
    start(cluster, f"--hook-plugin={plugin}:review")
    cluster.taint("a", BROKEN)
    wait_held(cluster, "db", "Vetoed", "fetched on import")


def test_a_secret_goes_only_to_the_hosts_that_it_names_and_the_hold_gives_the_command(cluster):
    cluster.add_node("a")
    cluster.add_pod("db", "a")
    hook = cluster.hook(approve())
    cluster.create(secret("registry", {"token": "s3cret"}, hosts=None))
    install(cluster, policy("db", hook={"url": hook.url, "secretName": "registry", "failurePolicy": "Evict"}))
    start(cluster)
    cluster.taint("a", BROKEN)

    wait_held(cluster, "db", "PolicyUnusable", "hook-hosts=127.0.0.1")
    cluster.kubectl("-n", "kube-system", "annotate", "secret", "registry", "taintmanager.dev/hook-hosts=a.example")
    message = wait_held(cluster, "db", "PolicyUnusable", "hook-hosts=a.example,127.0.0.1")
    wait_status(cluster, "db", Ready="False")
    assert hook.calls == []

    cluster.kubectl(*shlex.split(message.partition("run kubectl ")[2]))
    wait_survivors(cluster)
    assert hook.calls[0].headers["Authorization"] == "Bearer s3cret"


def test_a_database_is_not_evicted_unasked_because_other_pods_have_used_up_the_plugins_threads(cluster, tmp_path):
    plugin = tmp_path / "plugin.py"
    plugin.write_text(
        "import threading, hooks\n"
        "def review(review): return hooks.veto() if review.pod.name == 'db' else threading.Event().wait()\n"
    )
    for node in ("web", "db"):
        cluster.add_node(node)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: cluster.add_pod(f"web-{number}", "web", ready=None), range(150)))
    cluster.add_pod("db", "db")
    flags = ("--hook-timeout=200ms", "--hook-failure-policy=evict")
    manager = start(cluster, f"--hook-plugin={plugin}:review", *flags)
    cluster.taint("web", BROKEN)
    wait_for(lambda: "have not returned" in manager.logs(), "the threads to run out")

    cluster.taint("db", BROKEN)

    wait_held(cluster, "db", "HookFailed", "have not returned")
    # A pod that is due 8 s later proves that the database has had more than its three tries.
    cluster.add_pod("witness", "db", labels={"app": "witness"}, tolerations=[toleration(BROKEN, 8)])
    install(cluster, policy("witness", app="witness", action="Evict"))
    wait_for(lambda: "witness" not in cluster.surviving_pods(), interval=0.5)
    assert "db" in cluster.surviving_pods()
