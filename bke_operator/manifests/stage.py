"""The Stage CRD, for clusters in test mode that lack KWOK's own.

It describes the fields that the simulator plays and keeps all others, so that a real KWOK
controller can read its Stages through it too.
"""

from bke_operator.api.base import Object
from bke_operator.kube.resources import CRDS, STAGES


def stage_crd() -> Object:
    group, version = STAGES.api_version.split("/")
    schema = _object(
        "A change that happens to the fake Nodes or Pods that it selects.",
        required=["spec"],
        spec=_spec(),
        status=_object(
            "What the simulator makes of the Stage.",
            conditions={
                "type": "array",
                "description": "Simulated is False, with the cause, if the Stage is ignored.",
                "items": _object("One aspect of the Stage's state."),
            },
        ),
    )
    simulated = '.status.conditions[?(@.type=="Simulated")]'
    columns = [
        {"name": "Kind", "type": "string", "jsonPath": ".spec.resourceRef.kind"},
        {"name": "Simulated", "type": "string", "jsonPath": f"{simulated}.status"},
        {"name": "Message", "type": "string", "jsonPath": f"{simulated}.message"},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    ]
    return {
        "apiVersion": CRDS.api_version,
        "kind": CRDS.kind,
        "metadata": {"name": f"{STAGES.plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {
                "kind": STAGES.kind,
                "listKind": f"{STAGES.kind}List",
                "plural": STAGES.plural,
                "singular": STAGES.kind.lower(),
            },
            "versions": [
                {
                    "name": version,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": columns,
                    "schema": {"openAPIV3Schema": schema},
                }
            ],
        },
    }


def _spec() -> Object:
    return _object(
        "Which objects change, when, and how.",
        required=["resourceRef"],
        resourceRef=_object(
            "The kind of object.",
            required=["kind"],
            apiGroup=_text("Its apiVersion.") | {"default": "v1"},
            kind=_text("Node or Pod."),
        ),
        selector=_object(
            "An empty selector selects every object, and an absent one none.",
            matchLabels=_pairs("Labels that the object must have."),
            matchAnnotations=_pairs("Annotations that the object must have."),
        ),
        weight=_count("The odds of this Stage, among several that select one object."),
        delay=_object(
            "How long after an object is selected it changes.",
            durationMilliseconds=_count("The delay."),
            jitterDurationMilliseconds=_count("The longest delay; each is drawn up to this."),
        ),
        next=_object(
            "The change.",
            statusTemplate=_text("YAML to merge into the status. Go templates need real KWOK."),
            delete={"type": "boolean", "description": "Delete the object."},
        ),
    )


def _object(description: str, required: list[str] | None = None, **properties: Object) -> Object:
    schema: Object = {"type": "object", "description": description}
    schema["x-kubernetes-preserve-unknown-fields"] = True
    if required:
        schema["required"] = required
    if properties:
        schema["properties"] = properties
    return schema


def _text(description: str) -> Object:
    return {"type": "string", "description": description}


def _count(description: str) -> Object:
    return {"type": "integer", "format": "int64", "minimum": 0, "description": description}


def _pairs(description: str) -> Object:
    values = {"type": "string"}
    return {"type": "object", "description": description, "additionalProperties": values}
