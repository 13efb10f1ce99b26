"""What a pool's next Node will look like. The autoscaler needs that to grow one from zero."""

from bke_operator.api import names
from bke_operator.api.cluster import BKECluster
from bke_operator.api.errors import Error
from bke_operator.api.pool import BKENodePool, Shape
from bke_operator.autoscaler import messages_pb2 as m


def template_node(pool: BKENodePool, cluster: BKECluster | None) -> m.Node:
    shape, template, name = _shape(pool), pool.template, f"{pool.key.name}-template"
    asked = (*(cluster.spec.settings.labels if cluster else ()), *template.labels)
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": shape.arch,
        **names.WORKER_LABELS,
        **{label.key: label.value for label in asked},
        names.POOL_LABEL: pool.key.name,
    }
    status = m.NodeStatus(
        capacity={name: m.Text(text=amount) for name, amount in shape.capacity.items()},
        allocatable={name: m.Text(text=amount) for name, amount in shape.allocatable.items()},
        conditions=[m.NodeCondition(kind="Ready", status="True")],
    )
    return m.Node(
        metadata=m.Metadata(name=name, labels=labels),
        spec=m.NodeSpec(taints=[m.Taint(**taint.dump()) for taint in template.taints]),
        status=status,
    )


def _shape(pool: BKENodePool) -> Shape:
    """Return a pool's shape: what its spec states, merged with what a Node has reported."""
    stated = pool.spec.autoscaling.capacity if pool.spec.autoscaling else {}
    if seen := pool.record.shape:
        capacity, allocatable = _merged(stated, seen.capacity), _merged(stated, seen.allocatable)
        return Shape(capacity=capacity, allocatable=allocatable, arch=seen.arch)
    if not stated:
        raise Error(
            f"no host of pool {pool.key.name} has been Ready yet, so their size is unknown; "
            "scale it to 1 once, or set spec.autoscaling.capacity"
        )
    return Shape(capacity={"pods": "110"} | stated, allocatable={"pods": "110"} | stated)


def _merged(stated: dict[str, str], seen: dict[str, str]) -> dict[str, str]:
    """Merge a Node's resources with those stated, which count where it reports none.

    A Node reports a GPU as zero, or not at all, while its device plugin does not run.
    """
    return seen | {name: amount for name, amount in stated.items() if seen.get(name, "0") == "0"}
