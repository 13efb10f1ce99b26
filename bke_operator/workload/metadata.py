"""The labels, taints and annotations that a Node should have."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from bke_operator.api.base import Object
from bke_operator.api.record import Owned, Record
from bke_operator.workload.nodes import Node


@dataclass(frozen=True)
class NodeMetadata:
    labels: Mapping[str, str]
    taints: tuple[Object, ...]
    annotations: Mapping[str, str | None]  # None: absent

    @property
    def owned(self) -> Owned:
        return Owned(tuple(sorted(self.labels)), tuple(sorted({*map(_taint_id, self.taints)})))

    def noted_in(self, record: Record) -> Record:
        """Note on a record that these labels and taints are ours, and no others."""
        return replace(record, owned=self.owned)

    def added_to(self, record: Record) -> Record:
        labels = {*record.owned.labels, *self.labels}
        taints = {*record.owned.taints, *map(_taint_id, self.taints)}
        return replace(record, owned=Owned(tuple(sorted(labels)), tuple(sorted(taints))))

    def labels_on(self, node: Node, owned: Owned) -> dict[str, str]:
        """Return all the labels that a Node is to have, with those that others have set."""
        return {k: v for k, v in node.labels.items() if k not in owned.labels} | dict(self.labels)

    def but_for_labels(self, node: Node, owned: Owned) -> "NodeMetadata":
        """Keep our labels as the Node has them now."""
        present = {key: node.labels[key] for key in owned.labels if key in node.labels}
        return replace(self, labels=present)

    def patch_for(self, node: Node, owned: Owned, *, evicting: bool = False) -> Object:
        """Return the patch for what a Node lacks or has left over.

        What others have set stays.

        A new NoExecute taint deletes Pods despite their budgets, so only a drain is `evicting`.
        """
        labels: dict[str, str | None] = {key: None for key in owned.labels if key in node.labels}
        labels |= self.labels
        labels = {key: value for key, value in labels.items() if node.labels.get(key) != value}
        annotations = {k: v for k, v in self.annotations.items() if node.annotations.get(k) != v}
        held_back = () if evicting else evicting_taints(self.taints, node)
        wanted = [taint for taint in self.taints if taint not in held_back]
        ours = {*owned.taints, *map(_taint_id, wanted)} - set(map(_taint_id, held_back))
        present = {_taint_id(t): t.get("value", "") for t in node.taints if _taint_id(t) in ours}
        spec = {}
        if present != {_taint_id(taint): taint.get("value", "") for taint in wanted}:
            spec["taints"] = [*(t for t in node.taints if _taint_id(t) not in ours), *wanted]
        if not (labels or annotations or spec):
            return {}
        return {"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}


def evicting_taints(taints: Iterable[Object], node: Node) -> list[Object]:
    """Return those of the NoExecute taints that the Node does not have yet."""
    present = {(_taint_id(taint), taint.get("value", "")) for taint in node.taints}
    return [
        taint
        for taint in taints
        if taint["effect"] == "NoExecute"
        if (_taint_id(taint), taint.get("value", "")) not in present
    ]


def _taint_id(taint: Object) -> str:
    return f"{taint['key']}:{taint['effect']}"
