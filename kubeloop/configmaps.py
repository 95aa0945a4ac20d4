"""ConfigMaps as a small store that only the leader writes."""

from collections.abc import Mapping

from prometheus_client import Counter

from kubeloop.api import Api
from kubeloop.errors import ApiError
from kubeloop.logs import Log
from kubeloop.objects import Identity, View
from kubeloop.wire import resource_path

log = Log(__name__)


class ConfigMap(View, frozen=True):
    metadata: Identity = Identity()
    data: dict[str, str] = {}  # noqa: RUF012 - msgspec copies it


async def save(api: Api, namespace: str, name: str, data: Mapping[str, str], labels: Mapping[str, str]) -> None:
    """Replace or create. Only the leader writes, so no resourceVersion is needed."""
    body = {"metadata": {"name": name, "labels": labels}, "data": data}
    try:
        await api.write("PUT", resource_path("configmaps", name, namespace=namespace), body)
    except ApiError as error:
        if error.status != 404:
            raise
        await api.write("POST", resource_path("configmaps", namespace=namespace), body)


class Failures:
    """Counts each failed read or write of a store, and logs the first of a series with its likely cure."""

    def __init__(self, counter: Counter, namespace: str, message: str) -> None:
        self._counter = counter
        self._namespace = namespace
        self._message = message
        self.is_failing = False

    def add(self, error: ApiError) -> None:
        self._counter.inc()
        if not self.is_failing:
            log.warning(self._message, cause=error, cure=self._cure(error))
        self.is_failing = True

    def clear(self) -> None:
        self.is_failing = False

    def _cure(self, error: ApiError) -> str | None:
        if error.is_over_quota:
            return f"raise the ResourceQuota on configmaps in {self._namespace}"
        is_forbidden = error.status == 403 and " cannot " in error.message
        return f"grant access to configmaps in {self._namespace}" if is_forbidden else None
