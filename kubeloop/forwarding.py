"""Keeps to one leader when the election moves out of the controller's own namespace, or back.

Replicas that know nothing of the move compete for the "home" Lease, in that namespace. So whoever holds the moved Lease
leads only while the home Lease is "forwarded": held under a name that points to the moved one, for 63 years. The first
leader wins it in the usual way. Later ones only read it, at each renewal, and no admission webhook can block a read.

Anyone may "give notice", by cutting the home Lease's duration to an ordinary one. A leader of the moved election then
forwards it again, or else has stopped by the time that it expires. So giving notice is always safe.
"""

from typing import NamedTuple

from kubeloop.errors import ApiError
from kubeloop.leaselock import LeaseLock, LeaseSpec
from kubeloop.logs import Log

log = Log(__name__)

_MARKER = "moved-to"
_FOREVER = 2_000_000_000
"""A forwarded Lease lasts this many seconds plus the leader's own lease duration, which is the notice that it needs."""


class Forward(NamedTuple):
    """What a forwarded home Lease says."""

    home_name: str
    home_namespace: str
    namespace: str
    notice_seconds: int
    is_permanent: bool
    """False once someone has given notice."""

    @property
    def name(self) -> str:
        return moved_name(self.home_name, self.home_namespace)

    @property
    def take_back_command(self) -> str:
        """Gives notice for a release that cannot do so itself."""
        patch = f"spec: {{leaseDurationSeconds: {self.notice_seconds}}}"  # YAML, as the log would escape JSON's quotes.
        return f"kubectl -n {self.home_namespace} patch lease {self.home_name} --type=merge -p '{patch}'"


def moved_name(name: str, namespace: str) -> str:
    """The moved Lease's name. It includes the controller's namespace, so that two installations do not collide."""
    return f"{name}.{namespace}"


def forward_of(spec: LeaseSpec, name: str, namespace: str) -> Forward | None:
    """Where the home Lease of this name and namespace points, if it is forwarded."""
    match spec.holder_identity.split("/"):
        case [marker, target, _] if marker == _MARKER and target.replace("-", "").isalnum():
            seconds = spec.lease_duration_seconds or 0
            return Forward(name, namespace, target, seconds % _FOREVER, seconds > _FOREVER)
    return None


async def give_notice(home: LeaseLock) -> None:
    """If the Lease is forwarded, let it expire."""
    if (forward := forward_of(home.spec, home.name, home.namespace)) and forward.is_permanent:
        await home.change(lease_duration_seconds=forward.notice_seconds)


class Forwarder:
    """The home Lease's side of a moved election."""

    def __init__(self, home: LeaseLock, moved: LeaseLock, lease_seconds: int) -> None:
        self._home = home
        self._moved = moved
        self._marker = f"{_MARKER}/{moved.namespace}/{moved.name}"
        self._seconds = _FOREVER + lease_seconds
        self._command = Forward(home.name, home.namespace, moved.namespace, lease_seconds, True).take_back_command

    async def confirm(self) -> bool:
        """Whether the home Lease is forwarded to us, after doing so if it was free. Call it holding the moved Lease."""
        home = self._home
        await home.read()
        is_ours = home.spec.holder_identity == self._marker
        if is_ours and home.exists and (home.spec.lease_duration_seconds or 0) >= self._seconds:
            return True
        if not home.is_free_for(self._marker):
            await give_notice(home)  # It may be forwarded to a third namespace.
            return False
        await home.claim(self._marker, self._seconds)
        if not is_ours:
            log.info("moved the election", lease=self._moved.path, to_go_back_to_an_older_release=self._command)
        return True

    async def offer_back(self, wait_seconds: float) -> None:
        """Call it after releasing the moved Lease. If no standby takes that, offer the home Lease for `wait_seconds`.

        In a rollback, a replica of the older release is waiting for it. If none is, it is forwarded again, so that the
        next leader does not depend on a write in our own namespace.
        """
        home, moved = self._home, self._moved
        try:
            if await moved.is_taken_within(wait_seconds):
                return
            await home.read()
            if home.spec.holder_identity != self._marker:
                return
            # A leader that starts after the notice must forward the Lease again, which makes our release fail. One that
            # started before it shows in the moved Lease.
            await give_notice(home)
            if await moved.is_taken_within(0):
                return
            await home.release()
            if await home.is_taken_within(wait_seconds):
                return
            await home.claim(self._marker, self._seconds)
        except ApiError as error:
            log.warning("cannot offer the Lease to an older release", cause=error)
        log.info("no replica has taken over", to_go_back_to_an_older_release=self._command)
