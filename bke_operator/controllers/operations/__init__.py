"""The work that is done on one worker, with one file for each kind.

Those that take a worker out of service are values, which `engine/runner.py` carries out. A join,
its try-out, a probe and a release are plain functions, since they have no turn and nothing to undo.
"""

from bke_operator.api.cluster import BKECluster
from bke_operator.api.record import Purpose, Stop
from bke_operator.controllers.operations.maintain import MAINTAIN
from bke_operator.controllers.operations.patch import PATCH
from bke_operator.controllers.operations.reboot import REBOOT
from bke_operator.controllers.operations.relabel import RELABEL
from bke_operator.controllers.operations.remove import REMOVE
from bke_operator.controllers.operations.repair import REPAIR
from bke_operator.controllers.operations.update import UPDATE
from bke_operator.controllers.operations.upgrade import UPGRADE
from bke_operator.controllers.worker.observation import Observation

# The most urgent first. An update comes before an upgrade, which may fail on an old flag.
_ALL = (REMOVE, MAINTAIN, RELABEL, UPDATE, PATCH, UPGRADE, REBOOT, REPAIR)
OPERATIONS = {each.purpose: each for each in _ALL}
STAGED = tuple(each for each in _ALL if each.rules.staged)


def stops_of(seen: Observation) -> tuple[Stop, ...]:
    """Return the changes that have failed here, unless the specs ask for others by now."""

    def stands(stop: Stop) -> bool:
        delivery = OPERATIONS[stop.purpose].brings
        return bool(delivery and stop.inputs == delivery.on_worker(seen))

    return tuple(filter(stands, seen.node.record.stops))


def inputs_of(cluster: BKECluster, purpose: Purpose | str) -> str:
    """Digest the change that an operation would bring to a whole cluster."""
    delivery = OPERATIONS[Purpose(purpose)].brings
    return delivery.on_cluster(cluster) if delivery else ""
