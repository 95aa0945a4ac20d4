"""A small synchronous API client. It shares no code with the controllers, so tests can use it to check them."""

import ssl
from dataclasses import dataclass
from typing import Any

import httpx

Json = dict[str, Any]

_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
}


class ApiError(Exception):
    """The API server answered with an error status."""

    def __init__(self, response: httpx.Response) -> None:
        request = response.request
        super().__init__(f"{request.method} {request.url.path}: {response.status_code} {response.text.strip()}")
        self.status = response.status_code


@dataclass(frozen=True)
class Resource:
    api_version: str
    plural: str
    kind: str
    namespaced: bool
    verbs: tuple[str, ...]

    def path(self, namespace: str | None = None, name: str = "", subresource: str = "") -> str:
        scope = f"namespaces/{namespace}" if self.namespaced and namespace else ""
        return "/".join(part for part in (_root(self.api_version), scope, self.plural, name, subresource) if part)


def _root(api_version: str) -> str:
    return "/api/v1" if api_version == "v1" else f"/apis/{api_version}"


class Api:
    """Objects are plain dicts, and resources go by their plural name: `pods`, `leases`. Safe to share among threads."""

    def __init__(self, url: str, token: str, trust: ssl.SSLContext) -> None:
        self.http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {token}", "Accept-Encoding": "identity"},
            verify=trust,
            trust_env=False,
            timeout=60,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=100),
        )
        self._resources: dict[str, Resource] = {}

    def request(self, method: str, path: str, body: object = None, **options: Any) -> Json:
        """Any call. `options` are httpx's, such as `params`. Raises `ApiError`."""
        response = self.http.request(method, path, json=body, **options)
        if not response.is_success:
            raise ApiError(response)
        answer: Json = response.json()
        return answer

    def discover(self) -> list[Resource]:
        """Every resource that the server has now, each in its preferred version."""
        groups = self.request("GET", "/apis")["groups"]
        found: dict[str, Resource] = {}
        for version in ["v1", *(each["groupVersion"] for group in groups for each in group["versions"])]:
            # A custom resource's group is listed slightly before it is served, and after.
            for each in (self._get_path(_root(version)) or {}).get("resources", []):
                if "/" not in each["name"]:
                    resource = Resource(version, each["name"], each["kind"], each["namespaced"], tuple(each["verbs"]))
                    found.setdefault(resource.plural, resource)
        self._resources |= found | {resource.kind: resource for resource in found.values()}
        return list(found.values())

    def resource(self, plural_or_kind: str) -> Resource:
        """Raises `KeyError` if the server has no such resource."""
        if plural_or_kind not in self._resources:
            self.discover()
        return self._resources[plural_or_kind]

    def create(self, manifest: Json) -> Json:
        namespace = manifest["metadata"].get("namespace", "default")
        return self.request("POST", self.resource(manifest["kind"]).path(namespace), manifest)

    def get(self, resource: str, name: str, namespace: str = "default") -> Json:
        return self.request("GET", self.resource(resource).path(namespace, name))

    def find(self, resource: str, name: str, namespace: str = "default") -> Json | None:
        """Like `get`, but None if there is no such object."""
        return self._get_path(self.resource(resource).path(namespace, name))

    def items(self, resource: str, namespace: str | None = None, **query: str) -> list[Json]:
        """A list, across all namespaces by default. `query` takes `labelSelector` and `fieldSelector`."""
        found: list[Json] = self.request("GET", self.resource(resource).path(namespace), params=query)["items"]
        return found

    def patch(
        self,
        resource: str,
        name: str,
        patch: object,
        namespace: str = "default",
        *,
        subresource: str = "",
        kind: str = "merge",
    ) -> Json:
        """`kind` is `merge`, `strategic` or `json`."""
        path = self.resource(resource).path(namespace, name, subresource)
        return self.request("PATCH", path, patch, headers={"Content-Type": _PATCH_TYPES[kind]})

    def delete(self, resource: str, name: str, namespace: str = "default", **options: Any) -> Json | None:
        """`options` are DeleteOptions, such as `gracePeriodSeconds=0`. None if the object was already gone."""
        try:
            return self.request("DELETE", self.resource(resource).path(namespace, name), options)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def _get_path(self, path: str) -> Json | None:
        try:
            return self.request("GET", path)
        except ApiError as error:
            if error.status != 404:
                raise
            return None
