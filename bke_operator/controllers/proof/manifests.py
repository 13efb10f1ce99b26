"""The Pods with which a worker is tried out, and the images that they use. No new one is needed."""

import re
from collections.abc import Iterable, Iterator, Sequence

from bke_operator.api import names
from bke_operator.api.base import Key, Object
from bke_operator.api.cluster import ClusterSpec
from bke_operator.kube.client import Client
from bke_operator.kube.resources import NODES, PODS
from bke_operator.workload import pods
from bke_operator.workload.nodes import Node

_MOST_REGISTRIES = 4
_LIFE_SECONDS = 600  # should we be killed before we delete it
_BY_DIGEST = re.compile(r"(?!docker\.io/library/import-)[^/@\s]+/[^@\s]+@sha256:\w{64}")


def idle(subject: Node, place: Node, pause_image: str) -> Object:
    """Make a Pod that only sleeps. It is never pulled for, since each Node has its pause image."""
    return _pod(subject, place, [{"image": pause_image, "imagePullPolicy": "Never"}])


def pulling(subject: Node, images: Sequence[str]) -> Object:
    """Make a Pod that has its kubelet pull these images, and that never runs anything of them.

    The kubelet reads a container's variables after the pull, and this one's ConfigMap is absent.
    """
    absent = [{"configMapRef": {"name": "absent-on-purpose"}}]
    containers = [
        {"image": each, "imagePullPolicy": "Always", "envFrom": absent} for each in images
    ]
    return _pod(subject, subject, containers)


async def images_to_pull(client: Client, node: Node, spec: ClusterSpec, pause: str) -> list[str]:
    """Choose an image of each registry that a Node uses, first of those that the spec configures.

    Each is named by its digest, so that a pull moves no tag and fetches no layer anew.
    """
    repo = spec.settings.image_repo
    configured = [each.host for each in spec.registries]
    configured += [_registry(pause)] if repo and repo.prefix.strip("/") else []
    stored = (await client.get(NODES, Key("", node.name)) or {}).get("status", {}).get("images", ())
    at_hand = [name for each in stored for name in each.get("names") or ()]
    found = _by_registry([*_images_of(await pods.on_node(client, node.name)), *at_hand])
    if _registry(pause) in configured:
        found.setdefault(_registry(pause), pause)
    if lacking := set(configured) - found.keys():
        some = await client.request("GET", PODS.path(), None, {"limit": "500"})
        others = _by_registry(_images_of(some["items"] or ()))
        found |= {registry: others[registry] for registry in lacking & others.keys()}
    chosen = sorted(found, key=lambda registry: (registry not in configured, registry))
    return [found[registry] for registry in chosen[:_MOST_REGISTRIES]]


def _images_of(some: Iterable[Object]) -> Iterator[str]:
    """Yield the images of Pods, first of those that bring no login of their own."""
    for pod in sorted(some, key=lambda each: "imagePullSecrets" in each["spec"]):
        yield from (each.get("imageID", "") for each in pods.container_statuses(pod))


def _by_registry(images: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for image in filter(_BY_DIGEST.fullmatch, images):
        found.setdefault(_registry(image), image[:400])
    return found


def _registry(image: str) -> str:
    return image.partition("/")[0]


def _pod(subject: Node, place: Node, containers: Sequence[Object]) -> Object:
    confined = {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": True,
    }
    owner = {"apiVersion": "v1", "kind": "Node", "name": subject.name, "uid": subject.uid}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "generateName": "proof-",
            "namespace": names.PROOF_NAMESPACE,
            "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"},
            "ownerReferences": [owner | {"controller": True}],
        },
        "spec": {
            "nodeName": place.name,
            "tolerations": [{"operator": "Exists"}],
            "restartPolicy": "Never",
            "activeDeadlineSeconds": _LIFE_SECONDS,
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": 65535,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [
                {"name": f"proof-{number}", "securityContext": confined, **container}
                for number, container in enumerate(containers)
            ],
        },
    }
