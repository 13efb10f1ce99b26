"""States, reasons and event names."""

from enum import Enum, StrEnum, auto


class State(StrEnum):
    INITIALIZING = "Initializing"
    BOOTSTRAPPING = "BootStrapping"
    NOT_READY = "NotReady"
    READY = "Ready"
    UPGRADING = "Upgrading"
    DELETING = "Deleting"
    INIT_FAILED = "InitFailed"
    BOOTSTRAP_FAILED = "BootStrapFailed"
    UPGRADE_FAILED = "UpgradeFailed"
    DELETE_FAILED = "DeleteFailed"
    UPDATING = "Updating"
    UPDATE_FAILED = "UpdateFailed"
    REBOOTING = "Rebooting"
    REBOOT_FAILED = "RebootFailed"
    REPAIRING = "Repairing"
    PATCHING = "Patching"
    PATCH_FAILED = "PatchFailed"
    MAINTENANCE = "Maintenance"


JOINING = "Joining"
"""The Ready condition's reason from the first step of a join until the Node is first Ready."""

HEALTHY = "Healthy"
"""The condition that a worker has, as False, while its Node has one of repair.conditions."""

FAILED = {
    State.INITIALIZING: State.INIT_FAILED,
    State.BOOTSTRAPPING: State.BOOTSTRAP_FAILED,
    State.UPGRADING: State.UPGRADE_FAILED,
    State.DELETING: State.DELETE_FAILED,
    State.UPDATING: State.UPDATE_FAILED,
    State.REBOOTING: State.REBOOT_FAILED,
    State.PATCHING: State.PATCH_FAILED,
}


class ClusterState(StrEnum):
    READY = "Ready"
    INITIALIZING = "Initializing"
    SCALING_UP = "ScalingWorkerNodesUp"
    SCALING_UP_FAILED = "WorkerScalingUpFailed"
    SCALING_DOWN = "ScalingWorkerNodesDown"
    SCALING_DOWN_FAILED = "WorkerScalingDownFailed"
    UNHEALTHY = "Unhealthy"
    PAUSED = "Paused"
    UPGRADING = "Upgrading"
    UPGRADE_FAILED = "UpgradeFailed"
    UPDATING = "Updating"
    UPDATE_FAILED = "UpdateFailed"
    REBOOTING = "Rebooting"
    PATCHING = "Patching"
    PATCH_FAILED = "PatchFailed"

    @property
    def phase(self) -> str:
        return {
            ClusterState.READY: "ClusterReady",
            ClusterState.INITIALIZING: "InitControlPlane",
            ClusterState.SCALING_UP: "WorkerScalingUp",
            ClusterState.SCALING_UP_FAILED: "WorkerScalingUp",
            ClusterState.SCALING_DOWN: "WorkerScalingDown",
            ClusterState.SCALING_DOWN_FAILED: "WorkerScalingDown",
        }.get(self, self.value)

    @property
    def health(self) -> str:
        named = {ClusterState.READY: "Healthy", ClusterState.INITIALIZING: "Deploying"}
        return named.get(self, self.value)


class StepName(StrEnum):
    """What a node is busy with. Each operation's steps stand in their order."""

    POWER_ON = "PowerOn"
    CHECK = "Check"
    FETCH = "Fetch"
    UPLOAD = "Upload"
    INSTALL = "Install"
    PROFILES = "ApplyProfiles"
    PRE_JOIN = "PreJoinHooks"
    PULL = "PullPauseImage"
    JOIN = "Join"
    REGISTER = "Register"
    SANDBOX = "TrySandbox"
    POST_JOIN = "PostJoinHooks"

    PRE_DRAIN = "PreDrainHooks"
    DRAIN = "Drain"
    DETACH = "DetachVolumes"
    PRE_RESET = "PreResetHooks"
    RESET = "Reset"
    DELETE_NODE = "DeleteNode"

    POWER_OFF = "PowerOff"
    UPGRADE = "Upgrade"
    UPDATE = "Update"
    PATCH = "Patch"
    ROLL_BACK = "RollBack"
    RESTART = "Restart"
    FENCE = "Fence"
    REBOOT = "Reboot"
    BOOT = "WaitForBoot"
    PROVE = "TryPod"
    POST_RETURN = "PostReturnHooks"
    RECOVER = "WaitForWorkloads"


class Provisioning(StrEnum):
    SSH = "ssh"
    KWOK = "kwok"


class Retry(Enum):
    """When a failure is worth another try. The `retry` annotation always is a reason."""

    BACK_OFF = auto()
    NEW_CREDENTIALS = auto()  # every try may count towards a lock-out
    ON_REQUEST = auto()


class Reason(StrEnum):
    """Why a node failed. `docs/reference/troubleshooting.md` has a row for each."""

    HOST_UNREACHABLE = "HostUnreachable"
    CONNECTION_LOST = "ConnectionLost"
    AUTHENTICATION_FAILED = "AuthenticationFailed"
    PASSWORD_EXPIRED = "PasswordExpired"
    SUDO_FAILED = "SudoFailed"
    HOST_KEY_MISMATCH = "HostKeyMismatch"
    CREDENTIALS_UNAVAILABLE = "CredentialsUnavailable"
    PREFLIGHT_FAILED = "PreflightFailed"
    NOT_OURS = "NotOurs"
    ARTIFACT_UNAVAILABLE = "ArtifactUnavailable"
    ARTIFACT_UNVERIFIED = "ArtifactUnverified"
    ARTIFACT_CORRUPT = "ArtifactCorrupt"
    HOST_BUSY = "HostBusy"
    TIMED_OUT = "TimedOut"
    INSTALL_FAILED = "InstallFailed"
    HOOK_FAILED = "HookFailed"
    JOIN_FAILED = "JoinFailed"
    RESET_FAILED = "ResetFailed"
    UPGRADE_FAILED = "UpgradeFailed"
    UPDATE_FAILED = "UpdateFailed"
    REBOOT_FAILED = "RebootFailed"
    PATCH_FAILED = "PatchFailed"
    PROFILE_FAILED = "ProfileFailed"
    POWER_FAILED = "PowerFailed"
    API_ERROR = "ApiError"
    REHEARSED = "Rehearsed"
    INTERNAL_ERROR = "InternalError"

    @property
    def retry(self) -> Retry:
        if self in (Reason.AUTHENTICATION_FAILED, Reason.PASSWORD_EXPIRED, Reason.SUDO_FAILED):
            return Retry.NEW_CREDENTIALS
        rolled_back = self in (Reason.UPGRADE_FAILED, Reason.UPDATE_FAILED)
        return Retry.ON_REQUEST if rolled_back else Retry.BACK_OFF

    @property
    def is_delay(self) -> bool:
        """Whether nothing is wrong with the node, so that it does not show a failed state."""
        return self in (Reason.API_ERROR, Reason.HOST_BUSY)


class Event(StrEnum):
    """The reasons of a BKECluster's events."""

    ENV_CHECKING = "NodesEnvChecking"
    ENV_READY = "NodesEnvReady"
    ENV_NOT_READY = "NodesEnvNotReady"
    JOINING = "WorkerJoining"
    JOINED = "WorkerJoined"
    JOIN_FAILED = "WorkerJoinFailed"
    DRAIN = "DrainNode"
    DELETING = "WorkerDeleting"
    DELETED = "WorkerDeleted"
    DELETE_FAILED = "WorkerDeleteFailed"
    RETAINED = "WorkerRetained"
    ABANDONED = "HostAbandoned"
    SET_ASIDE = "HostSetAside"
    ADOPTED = "WorkerAdopted"
    UPGRADING = "WorkerUpgrading"
    UPGRADED = "WorkerUpgraded"
    UPGRADE_FAILED = "WorkerUpgradeFailed"
    UPDATING = "WorkerUpdating"
    UPDATED = "WorkerUpdated"
    NOT_UPDATED = "WorkerNotUpdated"
    UPDATE_FAILED = "WorkerUpdateFailed"
    REBOOTING = "WorkerRebooting"
    REBOOTED = "WorkerRebooted"
    REBOOT_FAILED = "WorkerRebootFailed"
    PATCHING = "WorkerPatching"
    PATCHED = "WorkerPatched"
    PATCH_FAILED = "WorkerPatchFailed"
    FENCED = "WorkerFenced"
    UNFENCED = "WorkerUnfenced"
    REPAIRING = "WorkerRepairing"
    REPAIRED = "WorkerRepaired"
    REPAIR_FAILED = "WorkerRepairFailed"
    IN_MAINTENANCE = "WorkerInMaintenance"
    IN_SERVICE = "WorkerInService"
    GIVEN_BACK = "WorkerGivenBack"
    NOT_READY = "WorkerNotReady"
    RETRIED = "WorkerRetried"
    REQUEST_FAILED = "RequestFailed"
    HOOK_FAILED = "HookFailed"
    ROLLOUT_BEGUN = "RolloutBegun"
    ROLLOUT_HELD = "RolloutHeld"
    ROLLOUT_STOPPED = "RolloutStopped"
    ROLLOUT_ENDED = "RolloutEnded"
    NOTIFICATION_FAILED = "NotificationFailed"
    CERTIFICATE_APPROVED = "ServingCertificateApproved"
    CERTIFICATE_FAILED = "ServingCertificateFailed"
    CLUSTER_UNHEALTHY = "ClusterUnhealthy"
    CLUSTER_READY = "ClusterReady"

    @property
    def is_warning(self) -> bool:
        return self.endswith(
            ("Failed", "NotReady", "Unhealthy", "Abandoned", "SetAside", "Back", "Held", "Stopped")
        )

    @property
    def is_news(self) -> bool:
        """Whether the receivers of notifications are told of it."""
        of_repairs = (Event.REPAIRED, Event.REPAIR_FAILED, Event.FENCED)
        return self.startswith("Rollout") or self in of_repairs

    @property
    def ends_a_disruption(self) -> bool:
        return self.endswith(
            ("Upgraded", "Updated", "Rebooted", "Patched", "Repaired", "Maintenance", "Service")
        )
