"""Reading manifests as kubectl and the API server's schema would."""

import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from bke_operator.admin.yaml_files import read_bytes, yaml_documents
from bke_operator.admission.problems import Problem, shown
from bke_operator.api.base import Object
from bke_operator.api.errors import Error

_SUFFIXES = (".yaml", ".yml", ".json")
_UNQUOTED = {"boolean": "true or false", "integer": "a whole number"}
_METADATA = """
    name generateName namespace labels annotations finalizers ownerReferences managedFields uid
    resourceVersion generation selfLink creationTimestamp deletionTimestamp
    deletionGracePeriodSeconds
""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Manifest:
    place: str  # FILE:LINE
    obj: Object = field(repr=False)
    is_in_folder: bool = False  # which was named as a whole


def read(paths: Sequence[str], skipped: list[str] | None = None) -> list[Manifest]:
    """Read every object in the files, in the folders, and for `-` in standard input.

    A folder may hold other tools' files too. Those are named in `skipped`, if that is given.
    """
    found: list[Manifest] = []
    for path in paths:
        is_folder = path != "-" and Path(path).is_dir()
        for file in _files_in(Path(path)) if is_folder else [path]:
            for place, document in yaml_documents(*read_bytes(file)):
                if is_folder and skipped is not None and _is_anothers(document):
                    skipped.append(f"{place}, which is no Kubernetes object")
                else:
                    found += (replace(e, is_in_folder=is_folder) for e in _objects(place, document))
    return found


def kustomized(folder: str) -> list[Manifest]:
    if not (kubectl := shutil.which("kubectl")):
        raise Error("-k needs kubectl on PATH; install it, or pipe kustomize's output to `-f -`")
    done = subprocess.run([kubectl, "kustomize", Path(folder).absolute()], capture_output=True)
    if done.returncode:  # its words may quote a file, which holds passwords
        raise Error(f"cannot build {folder}; `kubectl kustomize {folder}` says why")
    documents = yaml_documents(f"{folder} (kustomized)", done.stdout)
    return [each for place, document in documents for each in _objects(place, document)]


def _files_in(folder: Path) -> Iterator[str]:
    try:
        inside = sorted(each for each in folder.iterdir() if each.suffix in _SUFFIXES)
    except OSError as error:
        raise Error(f"cannot read {folder}: {error.strerror}") from None
    for each in inside:
        yield from _files_in(each) if each.is_dir() else [str(each)]


def _is_anothers(document: object) -> bool:
    """Tell whether a document is another tool's, such as a kustomization or Helm's values.

    One of ours that has lost its kind is not.
    """
    parts = document.keys() if isinstance(document, dict) else set()
    return document is not None and not parts & {"kind", "spec"}


def schema_problems(obj: Object, schema: Object) -> Iterator[Problem]:
    """Yield what the API server refuses, and a model would overlook."""
    fields = schema["properties"] | {"metadata": {"properties": {n: {} for n in _METADATA}}}
    return _strays("", obj, {"properties": fields | {"status": {}}})


def _strays(at: str, value: object, schema: Object) -> Iterator[Problem]:
    if isinstance(value, dict) and (known := schema.get("properties")):
        for name, part in value.items():
            if name in known:
                yield from _strays(f"{at}.{name}".lstrip("."), part, known[name])
            elif not schema.get("x-kubernetes-preserve-unknown-fields"):
                # A slip such as {password:x} or {password: x,y} puts a password into a key.
                what = shown(name) if part is not None and isinstance(name, str) else "a key"
                fix = "check its spelling and indentation"
                yield Problem(at or "the document", f"{what} is not one of its fields", fix)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _strays(f"{at}[{index}]", item, schema.get("items", {}))
    elif isinstance(value, str) and schema.get("type") in _UNQUOTED:
        yield Problem(at, "is text", f"write {_UNQUOTED[schema['type']]}, without quotes")


def _objects(place: str, document: object) -> Iterator[Manifest]:
    if document is None:
        return
    if not isinstance(document, dict) or not isinstance(document.get("kind"), str):
        raise Error(f"{place} is not a Kubernetes object: it needs apiVersion and kind")
    if document["kind"].endswith("List") and isinstance(document.get("items"), list):
        for item in document["items"]:
            yield from _objects(place, item)
    else:
        yield Manifest(place, document)
