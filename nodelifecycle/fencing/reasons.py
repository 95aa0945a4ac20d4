"""Why a silent node is not fenced, in a stable word, a sentence, and what a person can do about it."""

from enum import StrEnum
from typing import NamedTuple


class Reason(StrEnum):
    ASKING = "Asking"
    NOT_ASKED = "NotAsked"
    NOT_SELECTED = "NotSelected"
    STOPPED = "Stopped"
    STORE_UNAVAILABLE = "StoreUnavailable"
    BLIND = "Blind"
    ALL_ZONES_DOWN = "AllZonesDown"
    SERVICE_ERROR = "ServiceError"
    NO_BOOT_ID = "NoBootID"
    UNTESTED = "Untested"
    WRONG_ADDRESS = "WrongAddress"
    POWER_ON = "PowerOn"
    POWER_UNKNOWN = "PowerUnknown"
    NOT_UNKNOWN_YET = "NotUnknownYet"
    STORM = "Storm"
    CONTROL_PLANE = "ControlPlane"
    LEADERS_NODE = "LeadersNode"
    NO_POD_WAITING = "NoPodWaiting"
    PODS_REMAIN = "PodsRemain"
    ANOTHER_MACHINE = "AnotherMachine"
    OTHER_NODE_RETURNING = "OtherNodeReturning"
    WRITE_FAILED = "WriteFailed"
    OFF_REQUESTED = "OffRequested"
    CHECKING_OTHERS = "CheckingOthers"
    POWERED_OFF = "PoweredOff"
    OPERATOR = "Operator"


NOT_WAITING = frozenset({Reason.NOT_ASKED, Reason.NOT_SELECTED, Reason.POWERED_OFF, Reason.OPERATOR})

_BY_HAND = (
    "once you are sure that the machine is off, run: "
    "kubectl taint node {node} node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
)
_TURN_OFF = "mend the node, or turn its machine off yourself, and it will be fenced"
_TEXTS = {
    Reason.ASKING: ("the power service has not answered yet", ""),
    Reason.NOT_ASKED: ("the power service has not answered about it yet", ""),
    Reason.NOT_SELECTED: ("it does not match --fence-node-selector", _BY_HAND),
    Reason.STOPPED: ("fencing has stopped", "put the cause right, and run: node-lifecycle resume-fencing"),
    Reason.STORE_UNAVAILABLE: ("fencing's ConfigMap cannot be read or written", f"mend that, or {_BY_HAND}"),
    Reason.BLIND: ("the API server has not been answering, so silence proves nothing yet", ""),
    Reason.ALL_ZONES_DOWN: ("every zone is down", f"bring a node back, or {_BY_HAND}"),
    Reason.SERVICE_ERROR: ("there is no answer about its power", f"mend the power service, or {_BY_HAND}"),
    Reason.NO_BOOT_ID: ("its status has no usable boot ID, so a reboot could not be recognized", _BY_HAND),
    Reason.UNTESTED: ("it has not read on while it sent heartbeats, so its address is untested", _BY_HAND),
    Reason.WRONG_ADDRESS: (
        "it sent heartbeats after it read off, so the power service has a wrong address for it",
        f"correct the address, or {_BY_HAND}",
    ),
    Reason.POWER_ON: (
        "its machine is on, so its pods may still be running",
        f"{_TURN_OFF}; with --fence-power-off, node-lifecycle may turn it off",
    ),
    Reason.POWER_UNKNOWN: ("the power service cannot tell whether it is off", f"mend that, or {_BY_HAND}"),
    Reason.NOT_UNKNOWN_YET: ("it has not been marked Unknown yet", ""),
    Reason.STORM: (
        "over 20% of the nodes are silent or not ready, so no machine is turned off, and one that is off waits for the "
        "grace period and its zone's turn",
        f"bring nodes back, delete the Nodes that are gone for good, or {_BY_HAND}",
    ),
    Reason.CONTROL_PLANE: ("its machine is not off, and a control-plane node is never turned off", _TURN_OFF),
    Reason.LEADERS_NODE: ("its machine is not off, and node-lifecycle's leader runs on it", _TURN_OFF),
    Reason.NO_POD_WAITING: (
        "its machine is not off, and stays on until a taint evicts a pod of a StatefulSet or with a claim",
        _TURN_OFF,
    ),
    Reason.PODS_REMAIN: (
        "its machine is not off, and stays on for pods that have not been evicted",
        f"wait for those pods or delete them; or {_TURN_OFF}",
    ),
    Reason.ANOTHER_MACHINE: ("machines are turned off one at a time, and it is another's turn", ""),
    Reason.OTHER_NODE_RETURNING: ("its machine stays on until another node has said whether it rebooted", ""),
    Reason.WRITE_FAILED: ("a request to the API server failed", f"mend that, or {_BY_HAND}"),
    Reason.OFF_REQUESTED: (
        "the power service was asked to turn its machine off, and it does not read off yet",
        f"if that lasts, check its BMC, or {_BY_HAND}",
    ),
    Reason.CHECKING_OTHERS: ("it reads off, and every other node must now send a heartbeat to show that it is on", ""),
    Reason.POWERED_OFF: ("its machine was off, so it is out of service until it boots again", ""),
    Reason.OPERATOR: (
        "someone else put it out of service",
        "before the machine is used again, run: kubectl taint node {node} node.kubernetes.io/out-of-service-",
    ),
}


class Wait(NamedTuple):
    reason: Reason
    detail: str = ""
    """What the power service or the API server said."""
    pods: tuple[str, ...] = ()
    """The pods that keep the machine on."""

    @property
    def message(self) -> str:
        return ": ".join(filter(None, (_TEXTS[self.reason][0], self.detail)))

    def advice(self, node: str) -> str:
        return _TEXTS[self.reason][1].format(node=node)
