"""ConfigMaps as the leader's own small store."""

from collections.abc import Mapping

from kubeloop.api import Api
from kubeloop.errors import ApiError
from kubeloop.objects import Identity, View
from kubeloop.wire import resource_path


class ConfigMap(View, frozen=True):
    metadata: Identity = Identity()
    data: dict[str, str] = {}  # noqa: RUF012 - msgspec copies it


async def save(api: Api, namespace: str, name: str, data: Mapping[str, str], labels: Mapping[str, str]) -> None:
    """Replace or create. Only the leader writes, so no version is needed."""
    body = {"metadata": {"name": name, "labels": labels}, "data": data}
    try:
        await api.write("PUT", resource_path("configmaps", name, namespace=namespace), body)
    except ApiError as error:
        if error.status != 404:
            raise
        await api.write("POST", resource_path("configmaps", namespace=namespace), body)


def cure_for(error: ApiError, namespace: str) -> str | None:
    if error.is_over_quota:
        return f"raise the ResourceQuota on configmaps in {namespace}"
    return f"grant access to configmaps in {namespace}" if error.status == 403 and " cannot " in error.message else None
