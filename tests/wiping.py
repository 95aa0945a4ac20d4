"""Resets a control plane between tests by deleting what they created. It needs no controller manager."""

import time
from contextlib import suppress

from kubesandbox.api import Api, ApiError, Json, Resource
from kubesandbox.waiting import wait_for

_METADATA_ONLY = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}
_KEPT_BY_THE_SERVER = {"apiservices", "flowschemas", "ipaddresses", "prioritylevelconfigurations", "servicecidrs"}
# The API server reloads admission policies once a second.
_ADMISSION_RELOAD_SECONDS = 1.5


class Wiper:
    """Remembers what exists now; `wipe` removes everything else."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._resources = [
            each for each in api.discover() if "delete" in each.verbs and each.plural not in _KEPT_BY_THE_SERVER
        ]
        self._original = {metadata["uid"] for each in self._resources for metadata in self._list(each)}

    def wipe(self) -> None:
        # Admission goes first, as it may refuse the other deletions; namespaces last, as they must be empty.
        admission = [each for each in self._resources if each.api_version.startswith("admissionregistration.")]
        if sum(map(self._remove_all, admission)):
            time.sleep(_ADMISSION_RELOAD_SECONDS)
        for resource in sorted(self._resources, key=lambda each: each.plural == "namespaces"):
            if resource not in admission:
                self._remove_all(resource)

    def _list(self, resource: Resource) -> list[Json]:
        listing = self._api.request("GET", resource.path(), headers=_METADATA_ONLY)
        return [each["metadata"] for each in listing["items"] or []]

    def _added(self, resource: Resource) -> list[Json]:
        return [
            metadata
            for metadata in self._list(resource)
            # The server writes a few objects of its own some time after it is ready.
            if metadata["uid"] not in self._original
            and {each["manager"] for each in metadata.get("managedFields", [])} != {"kube-apiserver"}
        ]

    def _remove_all(self, resource: Resource) -> int:
        added = self._added(resource)
        for metadata in added:
            with suppress(ApiError):  # Gone already, or else the wait below reports it.
                self._remove(resource, metadata)
        if added:
            wait_for(lambda: not self._added(resource), f"all {resource.plural} to go")
        return len(added)

    def _remove(self, resource: Resource, metadata: Json) -> None:
        name, namespace = metadata["name"], metadata.get("namespace", "")
        if metadata.get("finalizers") and resource.plural != "customresourcedefinitions":
            self._api.patch(resource.plural, name, {"metadata": {"finalizers": None}}, namespace)
        self._api.delete(resource.plural, name, namespace, gracePeriodSeconds=0, propagationPolicy="Background")
        if resource.plural == "namespaces":
            emptied: Json = self._api.get("namespaces", name) | {"spec": {"finalizers": []}}
            self._api.request("PUT", resource.path(name=name, subresource="finalize"), emptied)
