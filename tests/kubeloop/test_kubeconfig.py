"""Which cluster and which user a kubeconfig leads to, beside the real kubectl."""

import contextlib
import json
import os
import select
import socket
import socketserver
import tempfile
import threading
from types import SimpleNamespace

import pytest
import yaml
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption

from kubeloop import credentials
from kubeloop.errors import Fatal
from kubesandbox.binaries import program
from kubesandbox.cluster import Cluster
from kubesandbox.waiting import wait_for
from tests.hooks.conftest import Authority
from tests.kubeloop.kubeconfigs import SECRET, V1BETA1, Laptop, Plugin, encoded, load, who

NAME = "api.sandbox.test"
NO_CA = {"certificate-authority": None}
UNUSED_PLUGIN = {"apiVersion": V1BETA1, "command": "false"}


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pki")
    root = Authority(folder)
    return SimpleNamespace(folder=folder, root=root, issuer=Authority(folder, root), sibling=Authority(folder, root))


@pytest.fixture(scope="module")
def server(pki):
    """Takes client certificates under the root. Asked for NAME, it shows a certificate from the intermediate CA."""
    cert, key = pki.issuer.issue(NAME)
    cert.write_bytes(cert.read_bytes() + pki.issuer.pem)
    with Cluster(apiserver_flags=[f"--client-ca-file={pki.root.file}", f"--tls-sni-cert-key={cert},{key}"]) as cluster:
        yield cluster


@pytest.fixture
def laptop(server, tmp_path, monkeypatch):
    yield Laptop(server, tmp_path, monkeypatch)
    server.stop_started()


@pytest.fixture
def two_files(laptop, shared_control_plane):
    """`a` is alice on one API server, and `b` is bob on another. Neither server knows the other's user."""
    other, _ = shared_control_plane
    laptop.write("a", laptop.config("alice", name="a"))
    laptop.write("b", laptop.config("bob", name="b", server=other))
    return other


@pytest.mark.parametrize(
    ("listed", "name"),
    [
        ("a:b", "alice"),
        ("b:a", "bob"),
        ("a:b:a", "alice"),
        (":b::a:", "bob"),
        ("missing:b:a", "bob"),
        ("empty:b:a", "bob"),
        ("a:empty", "alice"),
        ("comment:/dev/null:b:a", "bob"),
        ("fresh:b:a", "bob"),
        ("pointer:a:b", "bob"),
        ("~/a:b", "bob"),
    ],
)
def test_the_first_file_with_a_current_context_chooses_the_cluster(laptop, two_files, listed, name):
    laptop.write("empty", "")
    laptop.write("comment", "# nothing yet\n")
    laptop.write("fresh", 'apiVersion: v1\nkind: Config\nclusters: null\nusers: null\ncurrent-context: ""\n')
    laptop.write("pointer", "current-context: b\n")
    laptop.setenv("KUBECONFIG", listed)

    laptop.both_are(name)


def test_the_context_flag_reaches_into_any_file(laptop, two_files):
    laptop.setenv("KUBECONFIG", "a:b")

    laptop.both_are("bob", None, "b")
    laptop.both_refuse("no context 'c'", None, "c")


def test_of_entries_with_one_name_the_first_is_taken_whole(laptop, two_files):
    first = laptop.config("alice")
    second = laptop.config({"token": SECRET, "as": "bob"}, {"tls-server-name": "wrong"}, server=two_files)
    second["contexts"][0]["context"]["user"] = "absent"
    laptop.write("a", first)
    laptop.write("b", second)
    laptop.setenv("KUBECONFIG", "a:b")

    laptop.both_are("alice")


def test_a_path_is_relative_to_the_file_that_names_it_even_through_a_link(laptop):
    config = laptop.config({"tokenFile": "../users/token"}, {"certificate-authority": "ca.crt"})
    laptop.write("clusters/config", {"clusters": config.pop("clusters")})
    laptop.write("clusters/ca.crt", laptop.server.certificate.read_bytes())
    target = laptop.write("else/where/config", {"users": config.pop("users")})
    laptop.write("users/token", laptop.server.token_for("alice") + "\n")
    (laptop.home / "users/config").symlink_to(target)
    laptop.write("context", config)
    laptop.setenv("KUBECONFIG", "context:clusters/config:users/config")

    laptop.both_are("alice")


def test_the_flag_names_one_file_even_with_a_colon(laptop, two_files):
    laptop.both_refuse("put the list in KUBECONFIG", "a:b")

    laptop.write("a:b", laptop.config("carol"))
    laptop.both_are("carol", "a:b")


def test_a_tilde_is_expanded_in_the_flag_alone(laptop, two_files):
    assert who(load("~/a"))["username"] == "alice"

    laptop.setenv("KUBECONFIG", "~/a")
    laptop.both_refuse("write $HOME for ~")


@pytest.fixture
def enter_pod(laptop, monkeypatch):
    def enter():
        laptop.write("mounted/token", laptop.server.token_for("pod"))
        laptop.write("mounted/ca.crt", laptop.server.certificate.read_bytes())
        monkeypatch.setattr(credentials, "_SERVICE_ACCOUNT", laptop.home / "mounted")
        laptop.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        laptop.setenv("KUBERNETES_SERVICE_PORT", str(laptop.server.port))

    return enter


def test_the_order_is_flag_variable_service_account_home(laptop, two_files, enter_pod):
    laptop.use("home")
    laptop.setenv("KUBECONFIG", "")
    laptop.both_are("home")

    enter_pod()
    assert who(load())["username"] == "pod"

    laptop.setenv("KUBECONFIG", "a")
    laptop.both_are("alice")
    laptop.both_are("bob", "b")


def test_the_service_account_never_stands_in_for_a_kubeconfig_or_context(laptop, enter_pod):
    enter_pod()
    laptop.we_refuse("leave out --context", None, "staging")

    laptop.setenv("KUBECONFIG", "missing")
    laptop.we_refuse("does not exist")
    laptop.write("missing", "")
    laptop.we_refuse("no current-context")


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda config: config.pop("current-context"), "no current-context"),
        (lambda config: config.update({"current-context": "gone"}), "no context 'gone'"),
        (lambda config: config.pop("clusters"), "no cluster 'main'"),
        (lambda config: config.pop("users"), "no user 'main'"),
        (lambda config: config["users"].append({"name": "main", "user": {}}), "more than once"),
        (lambda config: config.update(kind="Secret"), "not a kubeconfig"),
        (lambda config: config["users"][0]["user"].update({"as": "bob", "as-groups": SECRET}), "as-groups"),
    ],
)
def test_a_broken_kubeconfig_is_refused(laptop, edit, words):
    config = laptop.config()
    edit(config)

    laptop.both_refuse(words, laptop.write("config", config))


def test_a_broken_file_anywhere_in_the_list_is_refused(laptop, two_files):
    laptop.write("broken", f"users:\n- token: [{SECRET}\n")
    laptop.setenv("KUBECONFIG", "a:broken")
    laptop.both_refuse("broken is not valid YAML at line 3")

    laptop.setenv("KUBECONFIG", "a:.")
    laptop.both_refuse("Is a directory")


def test_a_pipe_is_refused_without_waiting_for_it(laptop):
    os.mkfifo("pipe")
    laptop.we_refuse("is a pipe", "pipe")


@pytest.mark.parametrize(
    "spell",
    [
        pytest.param(lambda config: json.dumps(config, indent="\t"), id="json with tabs"),
        pytest.param(lambda config: yaml.dump(config).replace("\n", "\r\n").encode("utf-8-sig"), id="notepad"),
        pytest.param(lambda config: yaml.dump(config).encode("utf-16"), id="powershell"),
        pytest.param(lambda config: f"---\n{yaml.dump(config)}---\ncurrent-context: x\n", id="two documents"),
        pytest.param(lambda config: yaml.dump(config).replace(": main", ": 2024-01-31"), id="named by a date"),
        pytest.param(
            lambda config: yaml.dump(config).replace("  user:\n", "  user:\n    asset: 1\n"), id="unknown key"
        ),
    ],
)
def test_any_spelling_of_a_kubeconfig_is_read(laptop, spell):
    laptop.both_are("alice", laptop.write("config", spell(laptop.config())))


# Impersonation


def test_impersonation_carries_the_user_uid_groups_and_extras(laptop):
    extra = {"scopes": ["read", "write"], "example.com/100% Team": ["é"]}
    laptop.use(laptop.token("admin") | {"as": "zoë", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": extra})

    user = laptop.both_are("zoë")

    assert (user["uid"], user["groups"]) == ("7", ["a", "b", "system:authenticated"])
    assert user["extra"] == {"scopes": ["read", "write"], "example.com/100% team": ["é"]}


def test_a_forbidden_impersonation_does_not_fall_back_to_the_user(laptop):
    laptop.use({"token": laptop.server.token_for("alice", groups=()), "as": "bob"})
    laptop.both_refuse("cannot impersonate")


@pytest.mark.parametrize("fields", [{"as-uid": "7"}, {"as-groups": ["a"]}, {"as-user-extra": {"a": ["b"]}}])
def test_an_impersonation_needs_a_user(laptop, fields):
    laptop.use(laptop.token("admin") | fields)
    laptop.both_refuse("set `as`")


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda config: config.update({"as": "bob"}), "'as' has no effect"),
        (lambda config: config["users"][0].update({"as": "bob"}), "'as' has no effect"),
        (lambda config: config["users"][0]["user"].update(exec=UNUSED_PLUGIN | {"as": "bob"}), "'as' has no effect"),
        (lambda config: config["contexts"][0]["context"].update({"as": "bob"}), "'as' has no effect"),
        (lambda config: config["users"][0]["user"].update({"As": "bob"}), "'As' has no effect"),
        (lambda config: config["users"][0]["user"].update({"act-as": "bob"}), "'act-as' has no effect"),
    ],
)
def test_an_impersonation_that_kubectl_drops_is_refused(laptop, edit, words):
    config = laptop.config("admin")
    edit(config)
    laptop.write(".kube/config", config)

    assert laptop.kubectl()["username"] == "admin"
    laptop.we_refuse(words)


@pytest.mark.parametrize(("name", "words"), [(" ", "set `as`"), ("bob\n", "line break")])
def test_an_impersonation_that_a_header_cannot_carry_is_refused(laptop, name, words):
    laptop.use(laptop.token("admin") | {"as": name})
    laptop.we_refuse(words)


def test_a_reload_takes_a_new_token_but_no_other_impersonation_or_server(laptop, two_files):
    laptop.use(laptop.token("admin") | {"as": "bob"})
    first = load()

    laptop.use({"token": "rotated", "as": "bob"})
    assert load(previous=first).headers == [("Authorization", "Bearer rotated"), ("Impersonate-User", "bob")]

    laptop.use("admin")
    with pytest.raises(Fatal, match="another impersonation; restart"):
        load(previous=first)

    laptop.use({"token": "rotated", "as": "bob"}, {"server": two_files.url})
    with pytest.raises(Fatal, match="another server; restart"):
        load(previous=first)


def test_a_reload_follows_neither_use_context_nor_an_uncovered_user(laptop):
    laptop.write("first", laptop.config("viewer"))
    laptop.write("second", laptop.config("admin"))
    laptop.write("third", laptop.config("admin", name="admin"))
    laptop.setenv("KUBECONFIG", "pointer:first:second:third")
    first = load()

    laptop.write("pointer", "current-context: admin")
    assert who(load(previous=first))["username"] == "viewer"

    laptop.write("first", "")
    with pytest.raises(Fatal, match="another user; restart"):
        load(previous=first)


# Tokens and passwords


def test_a_token_file_wins_over_a_token(laptop):
    laptop.write(".kube/token", laptop.server.token_for("filed"))
    laptop.use(laptop.token("inline") | {"tokenFile": "token"})

    laptop.both_are("filed")


@pytest.mark.parametrize(
    ("user", "words"),
    [
        ({"tokenFile": "missing"}, "cannot read tokenFile"),
        ({"tokenFile": "empty"}, "is empty"),
        ({"tokenFile": f"eyJ{SECRET}"}, "give the file's path"),
        ({"token": f"{SECRET}\nmore"}, "line breaks"),
        ({"token": SECRET, "username": "alice", "password": SECRET}, "both a token and a username"),
        ({"auth-provider": {"name": "gcp", "config": {"access-token": SECRET}}}, "'gcp' is not supported; use"),
        ({"auth-provider": {"name": "azure"}}, "'azure' is not supported; use"),
    ],
)
def test_an_unusable_token_is_refused(laptop, user, words):
    laptop.write(".kube/empty", "")
    laptop.use(user)
    laptop.both_refuse(words)


def test_an_oidc_providers_token_is_used_until_it_expires(laptop):
    def use(token):
        config = {"idp-issuer-url": f"https://127.0.0.1:{laptop.closed_port}", "client-id": "k8s", "id-token": token}
        laptop.use({"auth-provider": {"name": "oidc", "config": config}})

    laptop.server.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "jwt"}})
    use(laptop.server.token_for("system:serviceaccount:default:jwt"))
    laptop.both_are("system:serviceaccount:default:jwt")

    use("e30." + encoded(b'{"exp": 1000}').rstrip("=") + f".{SECRET}")
    laptop.both_refuse("expired; run kubectl")


def test_a_password_is_sent_as_basic_authentication(laptop, pki):
    # API servers take no passwords any more, but gateways in front of them do.
    seen = []

    def record(client):
        seen.extend(line for line in read_head(client) if line.startswith("Authorization"))
        client.sendall(b"HTTP/1.1 403 Forbidden\r\nConnection: close\r\n\r\n")

    with listening(record, pki.root.server_context()) as port:
        gateway = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(pki.root.file)}
        laptop.use({"username": "zoë", "password": SECRET}, gateway)
        laptop.both_refuse("HTTP 403")

    assert len(seen) >= 2
    assert set(seen) == {f"Authorization: Basic {encoded(f'zoë:{SECRET}'.encode())}"}


# Certificates


def test_an_intermediate_ca_is_trusted_without_its_root_but_its_sibling_is_not(laptop, pki):
    def trust(authority):
        laptop.use("alice", NO_CA | {"certificate-authority-data": encoded(authority.pem), "tls-server-name": NAME})

    for authority in (pki.root, pki.issuer):
        trust(authority)
        laptop.both_are("alice")
    trust(pki.sibling)
    laptop.both_refuse("not trusted")


def test_a_client_certificate_is_sent_with_its_chain_and_its_key_stays_off_the_disk(laptop, pki, monkeypatch):
    cert, key = (file.read_bytes() for file in pki.issuer.issue())
    monkeypatch.setattr(tempfile, "tempdir", str(laptop.home / "no-such-folder"))

    laptop.use({"client-certificate-data": encoded(cert + pki.issuer.pem), "client-key-data": encoded(key)})
    laptop.both_are("leaf")
    assert "PRIVATE" not in repr(load())

    laptop.write(".kube/both.pem", key + cert + pki.issuer.pem)
    laptop.use({"client-certificate": "both.pem", "client-key": "both.pem"})
    laptop.both_are("leaf")

    laptop.use({"client-certificate-data": encoded(cert), "client-key-data": encoded(key)})
    laptop.both_refuse("HTTP 401")


def test_a_plugin_may_issue_a_certificate_and_is_not_run_beside_one(laptop, pki):
    cert, key = pki.root.issue()
    plugin = Plugin(laptop.home / "plugin")
    laptop.use(plugin.user() | {"client-certificate": str(cert), "client-key": str(key)})
    laptop.both_are("leaf")
    assert plugin.calls == []

    cert, key = pki.issuer.issue()
    plugin.answer(clientCertificateData=cert.read_text() + pki.issuer.pem.decode(), clientKeyData=key.read_text())
    laptop.use(plugin.user())
    laptop.both_are("leaf")


def test_an_unusable_client_certificate_is_refused(laptop, pki):
    cert, key = map(str, pki.root.issue())
    locked_cert, locked_key = map(str, pki.root.issue(encryption=BestAvailableEncryption(b"pass")))
    for user, words in [
        ({"client-certificate": cert}, "has no key"),
        ({"client-certificate": cert, "client-key": str(pki.root.issue()[1])}, "matching pair"),
        ({"client-certificate": locked_cert, "client-key": locked_key}, "unencrypted"),
        ({"client-certificate": cert, "client-key": key, "client-key-data": "eA=="}, "both client-key and"),
        ({"client-certificate": cert, "client-key-data": SECRET}, "not base64"),
        ({"client-certificate": cert, "client-key": f"-----BEGIN {SECRET}"}, "give the file's path"),
    ]:
        laptop.use(laptop.token("admin") | user)
        laptop.both_refuse(words)


@pytest.mark.parametrize(
    ("cluster", "words"),
    [
        (NO_CA, "not trusted"),
        ({"tls-server-name": "other.test"}, "not trusted"),
        ({"insecure-skip-tls-verify": True}, "both a certificate-authority and insecure-skip-tls-verify"),
        (NO_CA | {"insecure-skip-tls-verify": "false"}, "insecure-skip-tls-verify"),
        ({"certificate-authority-data": "eA=="}, "both certificate-authority and certificate-authority-data"),
        (NO_CA | {"certificate-authority-data": "eA=="}, "not a PEM certificate"),
        ({"certificate-authority": "~/ca.crt"}, "cannot read certificate-authority"),
    ],
)
def test_a_server_that_cannot_be_verified_is_refused(laptop, cluster, words):
    laptop.write("ca.crt", laptop.server.certificate.read_bytes())
    laptop.use("alice", cluster)
    laptop.both_refuse(words)


def test_verification_can_be_turned_off(laptop):
    laptop.use("alice", NO_CA | {"insecure-skip-tls-verify": True})
    laptop.both_are("alice")


# Addresses and proxies


def test_a_server_may_end_in_a_slash(laptop):
    laptop.use("alice", {"server": f"{laptop.server.url}/"})
    laptop.both_are("alice")


def test_plain_http_takes_a_path_no_scheme_and_impersonation_but_no_credentials(laptop):
    def start_kubectl_proxy(prefix):
        port = laptop.server.workspace.free_port()
        flags = [f"--kubeconfig={laptop.server.kubeconfig_for('owner')}", f"--port={port}", f"--api-prefix={prefix}"]
        process = laptop.server.run("kubectl-proxy", [program("kubectl"), "proxy", *flags])
        wait_for(lambda: "Starting to serve" in process.logs())
        return f"127.0.0.1:{port}"

    laptop.use({}, {"server": f"http://{start_kubectl_proxy('/k8s/c-1/')}/k8s/c-1"})
    laptop.both_are("owner")

    address = start_kubectl_proxy("/")
    laptop.use({"as": "bob"}, {"server": address})
    laptop.both_are("bob")

    for server in (address, f"http://{address}"):
        laptop.use("viewer", {"server": server})
        assert laptop.kubectl()["username"] == "owner"
        laptop.we_refuse("not sent over plain http")


def test_a_password_in_the_servers_address_is_refused(laptop):
    laptop.use("alice", {"server": laptop.server.url.replace("//", f"//alice:{SECRET}@")})
    laptop.we_refuse("holds a user or password")


@contextlib.contextmanager
def listening(handle, tls=None):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            client = tls.wrap_socket(self.request, server_side=True) if tls else self.request
            with contextlib.suppress(OSError), client:
                handle(client)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as listener:
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, args=(0.01,)).start()
        try:
            yield listener.server_address[1]
        finally:
            listener.shutdown()


def read_head(client):
    return client.recv(65536).decode().partition("\r\n\r\n")[0].split("\r\n")


@contextlib.contextmanager
def tunnelling(server, tls=None):
    """A proxy that joins every CONNECT to `server`. Yields its address, and each one's target and credentials."""
    tunnels = []

    def join(client):
        head = read_head(client)
        tunnels.append((head[0].split()[1], *(line.split()[-1] for line in head if line.startswith("Proxy-Auth"))))
        with socket.create_connection(("127.0.0.1", server.port)) as upstream:
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while data := (source := select.select([client, upstream], [], [])[0][0]).recv(65536):
                (upstream if source is client else client).sendall(data)

    with listening(join, tls) as port:
        yield f"127.0.0.1:{port}", tunnels


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_url_is_used_whatever_the_environment_says(laptop, pki, scheme):
    laptop.setenv("NO_PROXY", "*")
    laptop.setenv("HTTPS_PROXY", f"127.0.0.1:{laptop.closed_port}")
    bundle = laptop.write("bundle", laptop.server.certificate.read_bytes() + pki.root.pem)
    with tunnelling(laptop.server, pki.root.server_context() if scheme == "https" else None) as (address, tunnels):
        laptop.use("alice", {"proxy-url": f"{scheme}://me:p%40ss@{address}", "certificate-authority": str(bundle)})
        laptop.both_are("alice")

    assert tunnels == [(f"127.0.0.1:{laptop.server.port}", encoded(b"me:p@ss"))] * 2


# 0.0.0.0 reaches the sandbox without a proxy, and yet is not a loopback address.
@pytest.mark.parametrize(
    ("host", "environment", "is_proxied"),
    [
        (NAME, {"HTTPS_PROXY": "http://{proxy}"}, True),
        (NAME, {"https_proxy": "{proxy}"}, True),
        (NAME, {"HTTPS_PROXY": "{proxy}", "https_proxy": "{closed}"}, True),
        (NAME, {"HTTPS_PROXY": "{proxy}", "NO_PROXY": f"box.test,.{NAME},{NAME}:1,,"}, True),
        ("127.0.0.1", {"HTTPS_PROXY": "{proxy}"}, False),
        ("localhost", {"HTTPS_PROXY": "{proxy}"}, False),
        ("0.0.0.0", {"HTTP_PROXY": "{proxy}", "ALL_PROXY": "{proxy}"}, False),
        ("0.0.0.0", {"HTTPS_PROXY": "{proxy}", "NO_PROXY": "10.0.0.0/8,0.0.0.0:1"}, True),
        ("0.0.0.0", {"HTTPS_PROXY": "{proxy}", "NO_PROXY": "a.test, 0.0.0.1/8"}, False),
        ("0.0.0.0", {"HTTPS_PROXY": "{proxy}", "no_proxy": "0.0.0.0:{port}"}, False),
        ("0.0.0.0", {"HTTPS_PROXY": "{proxy}", "NO_PROXY": "*"}, False),
    ],
)
def test_the_environments_proxy_spares_loopback_and_no_proxy(laptop, host, environment, is_proxied):
    port = laptop.server.port
    laptop.use("alice", {"server": f"https://{host}:{port}", "tls-server-name": "localhost"})
    with tunnelling(laptop.server) as (address, tunnels):
        for name, value in environment.items():
            laptop.setenv(name, value.format(proxy=address, port=port, closed=f"127.0.0.1:{laptop.closed_port}"))
        laptop.both_are("alice")

    assert tunnels == [(f"{host}:{port}",)] * 2 * is_proxied


@pytest.mark.parametrize(
    ("host", "no_proxy"),
    [
        (NAME, NAME.upper()),
        (NAME, "sandbox.test"),
        (NAME, ".sandbox.test:443"),
        (NAME, "*.test"),
        ("[fd00::1]", "fd00::/8"),
        ("[fd00::1]", "[fd00::1]:443"),
        ("[::1]", ""),
    ],
)
def test_no_proxy_takes_domains_and_ipv6(laptop, host, no_proxy):
    """These hosts are not ours, so nothing is sent to them."""
    laptop.use("alice", {"server": f"https://{host}"})
    laptop.setenv("HTTPS_PROXY", f"127.0.0.1:{laptop.closed_port}")
    laptop.setenv("NO_PROXY", no_proxy)

    assert load().proxy is None


def test_a_proxy_that_cannot_be_used_is_never_bypassed(laptop):
    closed = f"me:{SECRET}@127.0.0.1:{laptop.closed_port}"
    for proxy, words in [
        (f"http://{closed}", "no answer"),
        (closed, "no scheme"),
        (f"http://{closed}x", "no usable host and port"),
        (f"socks5://{closed}", "proxy-url is a socks5 proxy, which is not supported; use"),
    ]:
        laptop.use("alice", {"proxy-url": proxy})
        laptop.both_refuse(words)

    laptop.use("alice", {"server": f"https://0.0.0.0:{laptop.server.port}", "tls-server-name": "localhost"})
    laptop.setenv("HTTPS_PROXY", f"socks5://{closed}")
    laptop.both_refuse("HTTPS_PROXY is a socks5 proxy")
