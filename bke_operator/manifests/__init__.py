"""The objects that make up an installation, each list in the order in which to apply it.

`python -m bke_operator.manifests` writes the same objects to `crds/`, `webhooks/` and `deploy/`.
"""

from bke_operator.api.base import Object
from bke_operator.manifests import kwok, pods
from bke_operator.manifests.autoscaler import autoscaler_objects
from bke_operator.manifests.crds import crds
from bke_operator.manifests.kwok_crds import kwok_crds
from bke_operator.manifests.objects import labelled
from bke_operator.manifests.pods import Options
from bke_operator.manifests.rbac import operator_rbac, simulator_rbac
from bke_operator.manifests.webhooks import webhooks

__all__ = ["EVERYTHING", "Options", "companions", "in_cluster", "installation"]

EVERYTHING = Options(test_mode=True, autoscaler_image="any", kwok_image="any")
"""For finding what an earlier installation may have left."""


def installation(webhook_url: str, test_mode: bool) -> list[Object]:
    """Return the objects for an operator that runs outside the cluster.

    It serves admission at `webhook_url`.
    """
    return _foundation(Options(test_mode=test_mode), webhook_url)


def in_cluster(options: Options) -> list[Object]:
    """Return the objects for an operator that runs as Pods."""
    return [*_foundation(options, ""), *pods.operator_objects(options), *companions(options)]


def companions(options: Options) -> list[Object]:
    """Return what runs beside the operator, if the options ask for it."""
    objects = autoscaler_objects(options) if options.autoscaler_image else []
    if options.kwok_image:
        objects += [pods.simulator_service(), kwok.deployment(options), *kwok.objects()]
    elif options.test_mode:
        objects += [pods.simulator_service(), pods.simulator(options)]
    return objects


def _foundation(options: Options, webhook_url: str) -> list[Object]:
    """Return the objects that every installation has, wherever its operator runs.

    The webhooks come before the CRDs, so that no BKENode is ever stored without admission.
    """
    rights = operator_rbac(options.migrate_bke_passwords)
    objects = [pods.namespace(options), *rights, *webhooks(webhook_url), *crds()]
    if options.test_mode:
        objects += [*simulator_rbac(), *map(labelled, kwok_crds())]
    return objects
