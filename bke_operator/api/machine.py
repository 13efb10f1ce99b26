"""BKEMachine and BKEMachineTemplate: Cluster API's infrastructure machine, by contract v1beta2."""

from typing import Annotated

from pydantic import Field

from bke_operator.api.base import ClusterMember, Condition, Metadata, Model, OpenModel

WAITING, JOINING = "WaitingForHost", "Joining"  # the reasons with which it has a claim on its pool


class MachineSpec(OpenModel):
    """Where its host comes from. The fields of BKE's own BKEMachine are kept and not used."""

    pool: Annotated[str, Field(max_length=253)] = ""
    """A BKENodePool of the same cluster that has replicas: 0. Immutable."""
    provider_id: str = Field(default="", alias="providerID")
    """Its Node's providerID. The operator sets it once the host has joined."""


class Initialization(Model):
    """What Cluster API waits for."""

    provisioned: bool | None = None
    """Whether it can be used."""


class Address(Model):
    """An address of the host."""

    type: str
    """InternalIP or Hostname."""
    address: str
    """The address."""


class MachineStatus(OpenModel):
    """What the operator last saw."""

    initialization: Initialization | None = None
    """What Cluster API waits for."""
    bke_node: str = ""
    """Its BKENode."""
    addresses: tuple[Address, ...] = ()
    """The addresses of its host."""
    conditions: tuple[Condition, ...] = ()
    """Ready, which the Machine shows too; Paused; and VersionHonoured, if the Machine has one."""


class BKEMachine(ClusterMember):
    """A host from a pool, for one of Cluster API's Machines. It gets an ordinary BKENode."""

    spec: MachineSpec = MachineSpec()
    """Where its host comes from."""
    status: MachineStatus = MachineStatus()
    """What the operator last saw."""

    @property
    def is_bkes(self) -> bool:
        """Whether BKE's own operator has worked on it. Such a one is left as it is."""
        return not self.spec.pool and bool(self.spec.provider_id or self.status.model_extra)

    @property
    def claims_a_host(self) -> bool:
        """Whether its pool is to find it one, and another if that fails to join."""
        is_accepted = any(each.reason in (WAITING, JOINING) for each in self.status.conditions)
        return is_accepted and not (self.spec.provider_id or self.metadata.deletion_timestamp)


class TemplateMetadata(Model):
    """What each BKEMachine is given."""

    labels: dict[str, str] = Field(default_factory=dict)
    """Its labels."""
    annotations: dict[str, str] = Field(default_factory=dict)
    """Its annotations."""


class MachineTemplate(Model):
    """The BKEMachines."""

    metadata: TemplateMetadata = TemplateMetadata()
    """What each BKEMachine is given."""
    spec: MachineSpec = MachineSpec()
    """Where their hosts come from."""


class TemplateSpec(Model):
    """What a MachineDeployment makes its BKEMachines of."""

    template: MachineTemplate
    """The metadata and the spec of its BKEMachines."""


class BKEMachineTemplate(Model):
    """What a MachineDeployment makes its BKEMachines of."""

    metadata: Metadata = Metadata()
    spec: TemplateSpec
    """The BKEMachines."""
