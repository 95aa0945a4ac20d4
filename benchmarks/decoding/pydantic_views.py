"""The fields that `kubeloop.watch` and `taintmanager.objects` read from the wire, as pydantic would have them."""

from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel


class View(BaseModel):
    model_config = ConfigDict(frozen=True, alias_generator=to_camel)


class Identity(View):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: int = 0


class Placement(View):
    node_name: str = ""


class Header(View):
    metadata: Identity = Identity()
    spec: Placement = Placement()


class Owner(View):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Identity):
    labels: dict[str, str] | None = None
    generation: int = 0
    annotations: dict[str, str] | None = None
    owner_references: tuple[Owner, ...] | None = None
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None


class Toleration(View):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None


class Spec(Placement):
    priority: int = 0
    tolerations: tuple[Toleration, ...] | None = None
    volumes: tuple[dict[str, Any], ...] | None = None


class Condition(View):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class Status(View):
    phase: str = ""
    conditions: tuple[Condition, ...] | None = None


class Pod(View):
    metadata: Metadata
    spec: Spec = Spec()
    status: Status = Status()
