"""An Ansible inventory, as Ansible itself reads it: ranges, groups, variables and all."""

import json
import os
import re
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from bke_operator.admin.importing import variables
from bke_operator.admin.importing.hosts import Listing
from bke_operator.admin.yaml_files import read_bytes, require_within_limits
from bke_operator.api.base import Object
from bke_operator.api.errors import Error

SECONDS = 120
_PROGRAM = f"{__package__}.ansible_process"
# Kubespray makes this group as it runs, so its inventories leave it out and yet give it variables.
_K8S_CLUSTER = {
    "ini": "[kube_node]\n[kube-node]\n[k8s_cluster:children]\nkube_node\nkube-node\n",
    "yaml": "k8s_cluster: {children: {kube_node: {}, kube-node: {}}}",
}


def read(name: str, text: str, plugin: str) -> Listing:
    """Read the hosts of an inventory.

    `plugin` is ini or yaml. No other runs, so a file is never executed.
    """
    is_kubespray = bool(re.search(r"\bkube[-_]node\b", text))
    sources = [_K8S_CLUSTER[plugin], text] if is_kubespray else [text]
    entries = _entries(name, sources, plugin)
    # Kubespray reaches every host through the one that has this name.
    bastion = next((each for each in entries if is_kubespray and each["name"] == "bastion"), None)
    return Listing([variables.host_of(name, entry, bastion) for entry in entries])


def _entries(name: str, sources: list[str], plugin: str) -> list[Object]:
    if not find_spec("ansible"):
        raise Error("an inventory is read by Ansible; run `pip install ansible-core`")
    beside = Path(name).absolute().parent if Path(name).is_file() else None
    if beside:
        _require_small_variables(beside)
    with tempfile.TemporaryDirectory() as folder:
        argv = [sys.executable, "-Pm", _PROGRAM, str(beside or ""), ",".join(variables.READ)]
        for index, source in enumerate(sources):
            (copy := Path(folder, f"{index}.{plugin}")).write_text(source, encoding="utf-8")
            argv.append(str(copy))
        try:
            done = subprocess.run(
                argv,
                env=_environment(Path(folder), plugin),
                cwd=folder,
                input="",
                capture_output=True,
                encoding="utf-8",
                timeout=SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise Error(f"Ansible has not read {name} within {SECONDS} s; split it") from None
    # Its own words quote the file, which may hold passwords.
    if done.returncode and "vault password" in done.stderr.lower():
        raise Error("cannot read the vault's password; check ANSIBLE_VAULT_PASSWORD_FILE")
    if done.returncode or "Skipping" in done.stderr:
        raise Error(
            f"Ansible cannot read all of {name}; `ansible-inventory --list -i {name}` says why"
        )
    return [json.loads(line) for line in done.stdout.splitlines()]


def _require_small_variables(folder: Path) -> None:
    for file in (*folder.glob("group_vars/**/*"), *folder.glob("host_vars/**/*")):
        if file.is_file() and os.access(file, os.R_OK):
            require_within_limits(*read_bytes(str(file)))


def _environment(folder: Path, plugin: str) -> dict[str, str]:
    """Return an environment in which no setting of the user's changes what Ansible reads."""
    (config := folder / "ansible.cfg").touch()
    settings = {"CONFIG": config, "HOME": folder, "INVENTORY_ENABLED": plugin}
    settings |= {"INVENTORY_ANY_UNPARSED_IS_FAILED": "true", "NOCOLOR": "true"}
    if vault := os.environ.get("ANSIBLE_VAULT_PASSWORD_FILE"):
        settings["VAULT_PASSWORD_FILE"] = Path(vault).expanduser().absolute()
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("ANSIBLE_")}
    return inherited | {f"ANSIBLE_{k}": str(v) for k, v in settings.items()} | {"LC_ALL": "C.UTF-8"}
