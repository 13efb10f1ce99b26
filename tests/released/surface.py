"""What users' programs can depend on, as read from whichever `bke_operator` is on the path.

`surface.json` is this script's output at the last release.
"""

import json
from enum import StrEnum

import typer

from bke_operator import telemetry
from bke_operator.api import checks, names, states
from bke_operator.cli.app import app
from bke_operator.controllers.metrics import GAUGES
from bke_operator.manifests.crds import crds


def fields(at, schema):
    yield at
    yield from (f"{at}={value}" for value in schema.get("enum", ()))
    for name, part in schema.get("properties", {}).items():
        yield from fields(f"{at}.{name}", part)
    if "items" in schema:
        yield from fields(f"{at}[]", schema["items"])


def flags(at, command):
    yield at
    for parameter in command.params:
        yield from (f"{at} {name}" for name in parameter.opts + parameter.secondary_opts)
    for name, below in getattr(command, "commands", {}).items():
        yield from flags(f"{at} {name}", below)


def surface():
    versions = [(crd["spec"]["names"], crd["spec"]["versions"][0]) for crd in crds()]
    kinds = [*vars(states).values(), checks.Check]
    enums = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, StrEnum)]
    found = {
        "fields": [
            f for n, v in versions for f in fields(n["kind"], v["schema"]["openAPIV3Schema"])
        ],
        "columns": [
            f"{n['shortNames'][0]} {index} {column['name']}"
            for n, v in versions
            for index, column in enumerate(v["additionalPrinterColumns"])
        ],
        "flags": flags("bke-operator", typer.main.get_command(app)),
        "names": [v for k, v in vars(names).items() if k.isupper() and isinstance(v, str)],
        "words": [
            f"{kind.__name__.removesuffix('Name')} {word}" for kind in enums for word in kind
        ],
        "metrics": [
            f"{metric.name} {metric.type} {' '.join(getattr(own, '_labelnames', ()))}"
            for own in vars(telemetry).values()
            if hasattr(own, "describe") and not isinstance(own, type)
            for metric in own.describe()
        ]
        + [f"{name} gauge {' '.join(labels)}" for name, (_, labels) in GAUGES.items()],
    }
    return {part: sorted(set(items)) for part, items in found.items()}


if __name__ == "__main__":
    print(json.dumps(surface(), indent=0))
