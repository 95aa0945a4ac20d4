"""Finds, merges and checks kubeconfigs by client-go's rules, so that we pick the same cluster and user as kubectl.

Where kubectl would fall back to something that was not asked for, such as localhost:8080, this raises Fatal.
The files are only ever read, and no error quotes a value that could be a secret.
"""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
import yaml
from msgspec import Struct, field

from kubeloop.errors import Fatal

_Entry = TypeVar("_Entry", bound=Struct)
_LIKE_IMPERSONATION = re.compile(r"\s*(as|act.?as|impersonate)(?![a-z])", re.IGNORECASE)


class Extension(Struct, frozen=True):
    name: str = ""
    extension: Any = None


class Cluster(Struct, frozen=True, rename="kebab"):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[Extension, ...] = ()


class Variable(Struct, frozen=True):
    name: str = ""
    value: str = ""


class Exec(Struct, frozen=True, rename="camel"):
    api_version: str = ""
    command: str = ""
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = ""


class AuthProvider(Struct, frozen=True):
    name: str = ""
    config: dict[str, str] = {}


class User(Struct, frozen=True, rename="kebab"):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    auth_provider: AuthProvider | None = None
    exec: Exec | None = None
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}


class _Context(Struct, frozen=True):
    cluster: str = ""
    user: str = ""


class _Config(Struct, frozen=True):
    api_version: Literal["v1", ""] = field(default="", name="apiVersion")
    kind: Literal["Config", ""] = ""
    current_context: str = field(default="", name="current-context")
    clusters: tuple[dict[str, Any], ...] = ()
    users: tuple[dict[str, Any], ...] = ()
    contexts: tuple[dict[str, Any], ...] = ()


@dataclass(frozen=True, repr=False)
class Selection:
    """One context's cluster and user. Their paths are absolute."""

    cluster: Cluster
    user: User
    context: str = ""
    user_origin: tuple[str, Path] | None = None
    """The user's name, and the file that defines it."""


def find(explicit: str | None) -> list[Path]:
    """The files to merge, of which at least one exists: `--kubeconfig`, or else `KUBECONFIG`, or else the home file."""
    listed = os.environ.get("KUBECONFIG", "")
    if explicit or not listed:
        # A shell leaves the ~ of `--kubeconfig=~/file` alone. Path.expanduser would raise for an unknown user.
        name = os.path.expanduser(explicit or "~/.kube/config")  # noqa: PTH111
        names = [name]
        cure = "pass --kubeconfig one file, or put the list in KUBECONFIG" if os.pathsep in name else ""
    else:
        # kubectl skips an entry with a ~ as missing. Expanding it here could choose another cluster.
        name, names = listed, [each for each in listed.split(os.pathsep) if each]
        cure = "write $HOME for ~ in KUBECONFIG" if "~" in listed else ""
    if not any(map(os.path.exists, names)):
        raise Fatal(f"kubeconfig {name} does not exist; {cure or 'pass --kubeconfig or set KUBECONFIG'}")
    return [Path(each).absolute() for each in names]


def select(paths: Sequence[Path], context_name: str | None) -> Selection:
    """The first file that sets current-context, or defines a name, wins. Entries of the same name are not combined."""
    files = {path: _read(path) for path in paths}
    context_name = context_name or next((each.current_context for each in files.values() if each.current_context), "")
    if not context_name:
        raise Fatal("there is no current-context; set one, or pass --context")
    context, _ = _first(files, "context", context_name, _Context)
    cluster, path = _first(files, "cluster", context.cluster, Cluster)
    cluster = msgspec.structs.replace(cluster, certificate_authority=_beside(path, cluster.certificate_authority))
    if not context.user:
        return Selection(cluster, User(), context_name)
    user, path = _first(files, "user", context.user, User)
    plugin = user.exec
    if plugin and os.sep in plugin.command:  # A bare name is looked up on PATH.
        plugin = msgspec.structs.replace(plugin, command=_beside(path, plugin.command))
    resolved = {name: _beside(path, getattr(user, name)) for name in ("client_certificate", "client_key", "token_file")}
    return Selection(
        cluster, msgspec.structs.replace(user, exec=plugin, **resolved), context_name, (context.user, path)
    )


def _beside(kubeconfig: Path, name: str) -> str:
    return os.path.normpath(kubeconfig.parent / name) if name else ""


def _read(path: Path) -> _Config:
    try:
        if path.is_fifo():
            raise Fatal(f"{path} is a pipe, which cannot be read again when credentials rotate; save it as a file")
        document = parse_yaml(path.read_bytes())
        config = msgspec.convert(document, _Config)
        _refuse_stray_impersonation(document)
        return config
    except FileNotFoundError:
        return _Config()
    except OSError as error:
        raise Fatal(f"cannot read {path}: {error.strerror}; check --kubeconfig and KUBECONFIG") from None
    except msgspec.ValidationError as error:
        raise Fatal(f"{path} is not a kubeconfig: {error}; check --kubeconfig and KUBECONFIG") from None
    except ValueError as error:
        raise Fatal(f"{path} is {error}; mend it or pass another with --kubeconfig") from None


def _first(files: dict[Path, _Config], kind: str, name: str, model: type[_Entry]) -> tuple[_Entry, Path]:
    """The cluster, user or context of that name, and the file that it is from."""
    for path, config in files.items():
        entries = [entry for entry in getattr(config, f"{kind}s") if str(entry.get("name", "")) == name]
        if len(entries) > 1:
            raise Fatal(f"{path} has the {kind} {name!r} more than once; keep one")
        for entry in entries:
            fields = entry.get(kind, {})
            try:
                found = msgspec.convert(fields, model)
            except msgspec.ValidationError as error:
                raise Fatal(f"the {kind} {name!r} is malformed: {error}; mend it in {path}") from None
            unknown = fields.keys() - set(model.__struct_encode_fields__)
            _refuse_stray_impersonation([*entry, *unknown, *(fields.get("exec", ()) if model is User else ())])
            return found, path
    raise Fatal(f"there is no {kind} {name!r}; add it, or choose another context with --context")


def _refuse_stray_impersonation(unknown_keys: Iterable[object]) -> None:
    # kubectl ignores unknown keys, so after a slip in spelling or indentation it acts with the user's full rights.
    for key in unknown_keys:
        if _LIKE_IMPERSONATION.match(str(key)):
            raise Fatal(f"{key!r} has no effect there; put as, as-uid, as-groups or as-user-extra right under `user:`")


# Go's YAML parser is a port of libyaml. Both take JSON that is indented with tabs, which PyYAML's own parser refuses.
class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Leaves dates as text, as Kubernetes does."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_scalar)


def parse_yaml(content: bytes) -> Any:
    """The first document, without the keys that are null. Raises a ValueError that quotes none of `content`."""
    try:
        document = next(yaml.load_all(content, _Loader), None)
        return {} if document is None else _without_nulls(document)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        line = f" at line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise ValueError(f"not valid YAML{line}") from None


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value
