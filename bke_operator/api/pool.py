"""BKENodePool: addresses, a template and a count, which make BKENodes."""

from collections.abc import Collection
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import Field, WithJsonSchema

from bke_operator.api import addresses, names
from bke_operator.api.base import (
    ClusterMember,
    Condition,
    IntOrString,
    Key,
    Label,
    Model,
    Object,
    fingerprint,
)
from bke_operator.api.node import NodeSpec
from bke_operator.api.power import Power

MAX_NAME = 47  # with an address, it makes a fake Node's name, of at most 63 characters
GPU_LABEL = f"{names.GROUP}/gpu"
_GPUS = ("nvidia.com/gpu", "amd.com/gpu", "gpu.intel.com/xe", "habana.ai/gaudi")
Count = Annotated[int, Field(ge=0, le=addresses.MAX_ADDRESSES)]


class Template(NodeSpec):
    """The spec of the pool's BKENodes."""

    # These three are in the schema so that admission can refuse them, and say why.
    ip: str = ""
    """Not allowed here: each BKENode gets one of the pool's addresses."""
    hostname: str = ""
    """Not allowed here: each Node is named like its host."""
    password: Annotated[str, WithJsonSchema({"x-kubernetes-int-or-string": True})] = Field(
        default="", repr=False
    )
    """Not allowed here: use credentialsSecretRef."""


class Autoscaling(Model):
    """The limits within which cluster-autoscaler may set replicas."""

    min: Count = 0
    """The fewest workers. Default 0."""
    max: Count
    """The most workers."""
    capacity: dict[str, IntOrString] = Field(default_factory=dict)
    """What one host offers, such as cpu, memory and nvidia.com/gpu. What a Ready worker has
    reported wins, unless it is zero."""


class PoolSpec(Model):
    """The hosts, what their BKENodes look like, and how many of them to join."""

    addresses: tuple[str, ...]
    """IPv4 addresses, ranges such as 10.0.0.11-10.0.0.40, and networks; at most 10,000 in all.
    They are handed out in this order. Only a host that is listed by itself gets a password."""
    template: Template = Template()
    """The spec of the pool's BKENodes, without ip, hostname and password."""
    replicas: Count | None = None
    """How many hosts to have joined. On a new pool, absent means all; with autoscaling, at least
    its min. Removing it later keeps the count."""
    autoscaling: Autoscaling | None = None
    """The limits within which cluster-autoscaler may set replicas."""
    power: Power | None = None
    """How the hosts are switched on and off."""


class SetAside(Model):
    """A host that the pool passes over."""

    ip: str
    """Its address."""
    reason: str
    """The cause, as one word for programs."""
    message: str = ""
    """The cause and the remedy, for people."""


class PoolStatus(Model):
    """What the operator last saw."""

    desired_replicas: int | None = None
    """How many hosts the pool wants to have joined."""
    replicas: int | None = None
    """How many BKENodes it has, not counting those that are being deleted."""
    ready_replicas: int | None = None
    """How many of its BKENodes are Ready."""
    free_addresses: int | None = None
    """How many more hosts it could take."""
    usable_addresses: int | None = None
    """How many workers it could have at most, without the hosts that are set aside."""
    set_aside: tuple[SetAside, ...] = ()
    """The first 50 hosts that have failed."""
    conditions: tuple[Condition, ...] = ()
    """Ready: it has as many Ready workers as it wants. AddressesListed: no worker's address has
    left the list."""
    observed_generation: int = 0
    """The generation of the spec that this status is about."""


class Shape(Model):
    """What the Node of one of its hosts has said of itself."""

    capacity: dict[str, str]
    allocatable: dict[str, str]
    arch: str = "amd64"


class PoolRecord(Model):
    """What a pool has learned. It is an annotation, so that a restore keeps it."""

    format: Literal[1] = 1
    failed: dict[str, tuple[str, ...]] = Field(default_factory=dict)  # addresses, by reason
    tried_with: str = ""  # a digest of the template and credentials that those failed with
    rejected: tuple[str, ...] = ()  # those of them that have rejected the login in a row
    accepted: int = 0  # how many members had accepted it by then; one more ends the row
    unclean: tuple[str, ...] = ()  # their reset has failed, or was given up
    leaving: tuple[str, ...] = ()  # the autoscaler has named them, and lowered replicas
    shape: Shape | None = None

    def __str__(self) -> str:
        return self.model_dump_json(include={name for name, value in self if value})

    def but(self, **changes: object) -> "PoolRecord":
        return self.model_copy(update=changes)

    @property
    def reasons(self) -> dict[str, str]:
        """The reason of each failed join, by address."""
        return {ip: reason for reason, those in self.failed.items() for ip in those}


@lru_cache(maxsize=64)
def parse_record(text: str) -> PoolRecord:
    return PoolRecord.model_validate_json(text)


class BKENodePool(ClusterMember):
    """Hosts that join a cluster by the number. Deleting the pool leaves its workers."""

    spec: PoolSpec
    """The hosts, what their BKENodes look like, and how many of them to join."""
    status: PoolStatus = PoolStatus()
    """What the operator last saw."""

    @property
    def addresses(self) -> tuple[str, ...]:
        return addresses.expand(self.spec.addresses)

    @property
    def named_addresses(self) -> frozenset[str]:
        """Those that are listed by themselves, and not just as part of a range or a network."""
        switched = self.spec.power.ids if self.spec.power else ()
        return addresses.singles(self.spec.addresses).union(switched)

    @property
    def template(self) -> Template:
        """The spec's template, with the label by which the autoscaler knows to wait for a GPU."""
        template, limits = self.spec.template, self.spec.autoscaling
        stated = limits.capacity if limits else {}
        gpu = next((name for name in _GPUS if stated.get(name, "0") != "0"), None)
        if not gpu or any(label.key == GPU_LABEL for label in template.labels):
            return template
        label = Label(key=GPU_LABEL, value=gpu.partition("/")[0])
        return template.model_copy(update={"labels": (*template.labels, label)})

    @property
    def record(self) -> PoolRecord:
        return parse_record(self.metadata.annotations.get(names.NODE_RECORD, "{}"))

    @property
    def takes_all(self) -> bool:
        return self.spec.replicas is None and not self.spec.autoscaling

    @property
    def lends(self) -> bool:
        """Whether Machines may take its hosts. It is never scaled by them and by a count."""
        return self.spec.replicas == 0 and not self.spec.autoscaling

    def wanted(self, staying: Collection[str]) -> int:
        """Return how many hosts the pool should have.

        Only a count that somebody has set is ever below that of the addresses in use.
        """
        if self.spec.replicas is not None:
            return self.spec.replicas
        if self.spec.autoscaling:
            return max(self.spec.autoscaling.min, len(staying))
        return len({*self.addresses, *staying})

    def key_for(self, ip: str) -> Key:
        return Key(self.key.namespace, f"{self.key.name}-{ip.replace('.', '-')}")

    def bkenode(self, ip: str, machine: str = "") -> Object:
        """Return the BKENode for this address, with all the fields that the pool has a say in."""
        metadata = self.key_for(ip)._asdict() | {
            "labels": {names.CLUSTER_LABEL: self.cluster_key.name, names.POOL_LABEL: self.key.name},
            "annotations": {names.POOL_TEMPLATE: fingerprint(self.template)}
            | ({names.MACHINE: machine} if machine else {}),
        }
        head = {"apiVersion": names.API_VERSION, "kind": "BKENode"}
        return head | {"metadata": metadata, "spec": self.template.dump() | {"ip": ip}}
