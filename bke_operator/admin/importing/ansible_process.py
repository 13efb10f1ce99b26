"""The program that has Ansible read an inventory, and prints a line of JSON for each host.

It runs apart because Ansible takes its settings from the environment when it is imported.
`ansible-inventory` would not do: one group's vault fails every host, it writes out all values
for each host, and it runs plugins that lie beside the variables.
"""

# mypy: disable-error-code="import-untyped"

import json
import sys
from collections.abc import Mapping
from typing import Any

from ansible.cli import CLI
from ansible.errors import AnsibleError
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible.parsing.vault import EncryptedString
from ansible.plugins.loader import init_plugin_loader
from ansible.vars.manager import VariableManager

_ADDED = ("inventory_", "ansible_playbook_", "ansible_config_file", "ansible_version")
_ADDED_EXACTLY = ("groups", "group_names", "playbook_dir", "ansible_facts", "omit", "vars")


def main(folder: str, wanted: str, *sources: str) -> None:
    """Print a line of JSON for each host of an inventory.

    `folder` holds group_vars and host_vars. Only the `wanted` variables keep their values.
    """
    init_plugin_loader()
    loader, with_values = DataLoader(), wanted.split(",")
    CLI.setup_vault_secrets(loader, vault_ids=[], auto_prompt=False)
    if folder:
        loader.set_basedir(folder)
    inventory = InventoryManager(loader, list(sources))
    manager = VariableManager(loader, inventory)
    for name, host in inventory.hosts.items():
        entry: dict[str, Any] = {"name": name, "groups": [each.name for each in host.get_groups()]}
        try:
            variables = manager.get_vars(host=host, include_hostvars=False, stage="all")
        except AnsibleError as error:
            entry["failure"] = "vault" if "vault" in str(error).lower() else "syntax"
            variables = host.vars
        entry["variables"] = {
            key: _plain(value) if key in with_values else True
            for key, value in variables.items()
            if value is not None and key not in _ADDED_EXACTLY and not str(key).startswith(_ADDED)
        }
        print(json.dumps(entry, default=str))


def _plain(value: object) -> object:
    """Return the value for JSON. An encrypted one stays unread, and shows as a template."""
    if isinstance(value, EncryptedString):
        return "{{ encrypted }}"
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else value


if __name__ == "__main__":
    main(*sys.argv[1:])
