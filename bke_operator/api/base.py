"""What the BKENode and BKECluster models share."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema
from pydantic.alias_generators import to_camel

from bke_operator.api import names

Object = dict[str, Any]
"""A Kubernetes object, or a part of one, as it travels."""


class Key(NamedTuple):
    """An object's namespace (empty if it has none) and name."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


def key_of(obj: Object) -> Key:
    return Key(obj["metadata"].get("namespace", ""), obj["metadata"]["name"])


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


IntOrString = Annotated[
    str,
    BeforeValidator(lambda value: str(value) if type(value) is int else value),
    WithJsonSchema({"x-kubernetes-int-or-string": True}),
]
"""Text that people often type without quotes: a port or a quantity."""


class Model(BaseModel):
    """Attribute docstrings become the text of `kubectl explain`."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        frozen=True,
        hide_input_in_errors=True,  # the input may be a password
        use_attribute_docstrings=True,
    )

    def dump(self) -> Object:
        return self.model_dump(mode="json", exclude_defaults=True)


class OpenModel(Model):
    """A part where BKE has more fields than we use. The API server keeps them all."""

    model_config = ConfigDict(extra="allow")


class Metadata(Model):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)
    finalizers: tuple[str, ...] = ()
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None

    @property
    def key(self) -> Key:
        return Key(self.namespace, self.name)

    @property
    def cluster_key(self) -> Key:
        """The key of the BKECluster that its label names."""
        return Key(self.namespace, self.labels.get(names.CLUSTER_LABEL, ""))

    def flag(self, annotation: str) -> bool:
        """Tell whether a switch is on. Admission denies a value that is neither on nor off."""
        return self.annotations.get(annotation, "false").strip().lower() in names.ON

    def signer(self, annotation: str) -> str:
        """Return the user who set an annotation. Admission cannot tell while it is down."""
        return self.annotations.get(names.SIGNATURES[annotation], "an unknown user")[:253]


class ClusterMember(Model):
    """An object that belongs to a BKECluster."""

    metadata: Metadata = Metadata()

    @property
    def key(self) -> Key:
        return self.metadata.key

    @property
    def cluster_key(self) -> Key:
        return self.metadata.cluster_key


class Condition(Model):
    """One aspect of the object's state."""

    type: str
    """The condition's name."""
    status: str
    """True, False or Unknown."""
    reason: str = ""
    """The cause, as one word for programs."""
    message: str = ""
    """The cause, for people."""
    last_transition_time: str = ""
    """When the status last changed."""
    observed_generation: int = 0
    """The generation of the spec that this condition is about."""


def condition(kind: str, holds: bool | None, reason: str, message: str = "") -> Condition:
    status = "Unknown" if holds is None else str(holds)
    return Condition(type=kind, status=status, reason=reason, message=message)


def stamp(
    conditions: Iterable[Condition], before: Iterable[Condition], generation: int, now: datetime
) -> tuple[Condition, ...]:
    """Date the conditions, keeping the date of each whose status has not changed."""
    since = {(old.type, old.status): old.last_transition_time for old in before}
    return tuple(
        new.model_copy(
            update={
                "last_transition_time": since.get((new.type, new.status)) or timestamp(now),
                "observed_generation": generation,
            }
        )
        for new in conditions
    )


class Label(Model):
    """A label for the Node."""

    model_config = ConfigDict(extra="forbid")

    key: str
    """The label's key."""
    value: str = ""
    """The label's value."""


class SecretRef(Model):
    """A Secret in the same namespace, labelled bke.bocloud.com/credentials=true."""

    name: str
    """The Secret's name."""


class Volume(OpenModel):
    """A folder of the host. Only the one named kubelet-root-dir has an effect."""

    name: str = ""
    """kubelet-root-dir sets the kubelet's data folder."""
    host_path: str = ""
    """The folder's absolute path."""


class Kubelet(Model):
    """Settings of the kubelet."""

    extra_args: dict[str, IntOrString] = Field(default_factory=dict)
    """Command-line flags, by name without the dashes."""
    extra_volumes: tuple[Volume, ...] = ()
    """Folders of the host."""
    manifests_dir: str = ""
    """The folder of static Pods."""

    @property
    def flags(self) -> dict[str, str]:
        """`extraArgs` as the kubelet reads them: `root_dir` is `root-dir`. Rules use only these."""
        return {flag_name(name): value for name, value in self.extra_args.items()}

    @property
    def root_dir(self) -> str:
        named = (v.host_path for v in self.extra_volumes if v.name == "kubelet-root-dir")
        path = next(named, "") or self.flags.get("root-dir") or "/var/lib/kubelet"
        return path.rstrip("/")


def flag_name(typed: str) -> str:
    return typed.replace("_", "-")


def fingerprint(*parts: Model | str | None) -> str:
    """Return a short digest of these parts.

    Only what is set counts, so that it stays the same when a later release adds a field.
    """
    given = [part.dump() if isinstance(part, Model) else part for part in parts]
    return names.digest(json.dumps(given, sort_keys=True))[:6]
