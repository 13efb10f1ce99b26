"""The commands that messages offer as a way out, ready to be pasted."""

from bke_operator.api import names
from bke_operator.api.base import Key

# Flux would remove an annotation of kubectl's own manager. Elsewhere this does no harm.
_LASTING = "--field-manager=flux-client-side-apply"


def retry(key: Key, kind: str = "bn", only: str = "") -> str:
    return _annotate(kind, key, f"{names.RETRY}={only}")


def force_drain(worker: Key) -> str:
    return _annotate("bn", worker, f"{names.FORCE_DRAIN}=true {_LASTING}")


def abandon_host(worker: Key) -> str:
    return _annotate("bn", worker, f"{names.ABANDON_HOST}=true {_LASTING}")


def confirm_removals(cluster: Key) -> str:
    members = f"-n {cluster.namespace} -l {names.CLUSTER_LABEL}={cluster.name}"
    return f"`kubectl annotate bn {members} {names.CONFIRM_REMOVAL}=true {_LASTING}`"


def undelete(cluster: Key) -> str:
    return f"`bke-operator undelete -n {cluster.namespace} -l {names.CLUSTER_LABEL}={cluster.name}`"


def fence(worker: Key) -> str:
    return _annotate("bn", worker, f"{names.FENCE}=true")


def pause(worker: Key) -> str:
    return _annotate("bn", worker, f"{names.PAUSED}= {_LASTING}")


def unpause(worker: Key) -> str:
    return _annotate("bn", worker, f"{names.PAUSED}-")


def end_maintenance(worker: Key) -> str:
    return _patch(worker, '{"maintenance":false}')


def retain(worker: Key) -> str:
    return _patch(worker, '{"deletionPolicy":"Retain"}')


def command(verb: str, key: Key) -> str:
    """Spell one of our own commands, such as `update` or `rollout retry`, for an object."""
    return f"`bke-operator {verb} {key.name} -n {key.namespace}`"


def share_secrets(cluster: Key) -> str:
    role, account = names.SECRETS_ROLE, f"{names.SYSTEM_NAMESPACE}:{names.OPERATOR}"
    grant = f"--clusterrole={role} --serviceaccount={account}"
    return f"`kubectl create rolebinding {role} -n {cluster.namespace} {grant}`"


def skip(rollout: Key, worker: str) -> str:
    return f"`bke-operator rollout skip {rollout.name} -n {rollout.namespace} --worker {worker}`"


def _annotate(kind: str, key: Key, change: str) -> str:
    return f"`kubectl annotate {kind} {key.name} -n {key.namespace} {change}`"


def _patch(worker: Key, spec: str) -> str:
    target = f"bn {worker.name} -n {worker.namespace}"
    return f"""`kubectl patch {target} --type merge -p '{{"spec":{spec}}}'`"""
