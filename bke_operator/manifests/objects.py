"""What every object of the installation shares, and how objects are written down."""

from collections.abc import Iterable

import yaml

from bke_operator.api import names
from bke_operator.api.base import Object
from bke_operator.kube.resources import Resource


def manifest(resource: Resource, name: str, namespace: str = "", /, **body: object) -> Object:
    """Make an object that is labelled as ours."""
    scope = {"namespace": namespace} if namespace else {}
    head = {"apiVersion": resource.api_version, "kind": resource.kind}
    return labelled({**head, "metadata": {"name": name, **scope}, **body})


def labelled(obj: Object) -> Object:
    return obj | {"metadata": obj["metadata"] | {"labels": {names.PART_OF_LABEL: names.OPERATOR}}}


def is_ours(obj: Object) -> bool:
    return bool(obj["metadata"].get("labels", {}).get(names.PART_OF_LABEL) == names.OPERATOR)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, "|" if "\n" in data else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def to_yaml(objects: Iterable[Object]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, width=100, allow_unicode=True)
