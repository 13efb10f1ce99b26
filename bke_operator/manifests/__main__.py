"""Write the files that come from the models and the manifests, or check that each is current."""

from pathlib import Path

from bke_operator.api import names
from bke_operator.api.base import Object
from bke_operator.manifests import monitoring, pods
from bke_operator.manifests.chart import chart_files
from bke_operator.manifests.clusterctl import provider_files
from bke_operator.manifests.crds import crds
from bke_operator.manifests.generation import notice, write_or_check
from bke_operator.manifests.messages import message_files
from bke_operator.manifests.objects import to_yaml
from bke_operator.manifests.rbac import operator_rbac
from bke_operator.manifests.reference import reference
from bke_operator.manifests.webhooks import webhooks

_COMMAND = "python -m bke_operator.manifests"
_HEADER = f"# {notice(_COMMAND)}\n"
_PAGE_HEADER = f"<!-- {notice(_COMMAND)} -->\n"
_PROVIDER = Path("deploy/clusterctl")


def generated_files() -> dict[Path, str]:
    options = pods.Options()
    mutating, validating = webhooks()
    folders: dict[str, dict[str, list[Object]]] = {
        "crds": {f"{crd['spec']['names']['plural']}.yaml": [crd] for crd in crds()},
        "webhooks": {"mutating.yaml": [mutating], "validating.yaml": [validating]},
        "deploy": {
            "namespace.yaml": [pods.namespace(options)],
            "rbac.yaml": operator_rbac(),
            "operator.yaml": pods.operator_objects(options),
        },
    }
    files = {
        Path(folder, name): objects
        for folder, content in folders.items()
        for name, objects in content.items()
    }
    # A copy: kustomize reads another folder only if it has a kustomization, and such a file
    # would break `kubectl apply -f crds/`.
    files[Path("deploy/api.yaml")] = [mutating, validating, *crds()]
    files[Path("deploy/kustomization.yaml")] = [
        {
            "apiVersion": "kustomize.config.k8s.io/v1beta1",
            "kind": "Kustomization",
            "resources": ["namespace.yaml", "rbac.yaml", "api.yaml", "operator.yaml"],
            "images": [{"name": names.OPERATOR, "newName": names.OPERATOR}],
        }
    ]
    files |= {_PROVIDER / path: objects for path, objects in provider_files().items()}
    return {
        **{path: _HEADER + to_yaml(objects) for path, objects in files.items()},
        **{
            Path("charts", names.OPERATOR, name): text
            for name, text in chart_files(_HEADER).items()
        },
        Path("deploy/alerts.yaml"): _HEADER + monitoring.alerts(),
        Path("deploy/dashboard.json"): monitoring.dashboard(),
        Path("docs/reference/fields.md"): _PAGE_HEADER + reference(),
        **message_files(_HEADER),
    }


def main() -> None:
    files = generated_files()
    of_other_versions = sorted(set(_PROVIDER.rglob("*.yaml")) - set(files))
    write_or_check(_COMMAND, files, of_other_versions)


if __name__ == "__main__":
    main()
