"""The API server's URL, and the proxy to reach it through, by the rules of client-go and of Go's HTTP client.

No error quotes an address, because it may hold a password.
"""

import ipaddress
import os

from yarl import URL

from kubeloop.errors import Fatal


def server_url(server: str) -> URL:
    url = _parse(server, "the server's address")
    if url.scheme not in ("https", "http"):
        raise Fatal("the server's address does not start with https://; mend it")
    if url.user or url.password:
        raise Fatal("the server's address holds a user or password; move them to the user's username and password")
    return url.with_query(None).with_fragment(None)


def proxy_for(server: URL, proxy_url: str) -> str | None:
    """A cluster's `proxy-url` applies always. The environment's proxy spares loopback and what NO_PROXY lists."""
    source, proxy = "proxy-url", proxy_url
    if not proxy:
        source = f"{server.scheme.upper()}_PROXY"
        proxy = _variable(source)
        if not proxy or _is_spared(server):
            return None
    elif "://" not in proxy:
        raise Fatal("proxy-url has no scheme; start it with http:// or https://")
    url = _parse(proxy, source)
    if url.scheme not in ("http", "https"):
        raise Fatal(
            f"{source} is a {url.scheme} proxy, which is not supported; "
            "use an http or https proxy, or forward a port with `ssh -L` and set tls-server-name"
        )
    return str(url)


def _parse(address: str, source: str) -> URL:
    try:
        url = URL(address if "://" in address else f"http://{address}")
        (url.raw_host or ".").encode("idna")  # The resolver would raise this error later, on every request.
    except ValueError:
        raise Fatal(f"{source} has no usable host and port; mend it") from None
    return url


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _is_spared(server: URL) -> bool:
    # urllib's proxy_bypass knows no CIDR ranges, which is how a cluster's Service addresses are usually listed.
    entries = ["127.0.0.0/8", "::1", *_variable("NO_PROXY").lower().split(",")]
    return server.raw_host == "localhost" or any(_matches(entry.strip(), server) for entry in entries)


def _matches(entry: str, server: URL) -> bool:
    """Whether an entry of NO_PROXY covers the server: `*`, a CIDR range, or an address or domain with optional port."""
    if entry == "*":
        return True
    if entry.count(":") == 1 or "]:" in entry:
        entry, _, port = entry.rpartition(":")
        if port not in ("", str(server.port)):
            return False
    host = server.raw_host or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        # example.com covers itself and its subdomains; .example.com and *.example.com cover only the subdomains.
        suffix = entry.removeprefix("*") if entry.startswith(("*.", ".")) else f".{entry}"
        return bool(entry) and (host == entry or host.endswith(suffix))
    try:
        return address in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return False
