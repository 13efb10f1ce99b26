"""The scripts that a BKE site keeps as ConfigMaps in the namespace user-system."""

import re
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field, RootModel, ValidationError

from bke_operator.api.base import Key, Model, Object
from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason
from bke_operator.kube.client import Client
from bke_operator.kube.resources import CONFIG_MAPS
from bke_operator.provisioners.plan import Script

NAMESPACE = "user-system"
_SECONDS = 600

M = TypeVar("M", bound=BaseModel)


class _Entry(Model):
    script_name: str
    order: int = 0
    # BKE pastes these into the script, so it allows nothing that a shell would act on.
    params: dict[str, Annotated[str, Field(pattern=r"^[-\w/. :#=]*$", max_length=4096)]] | None = (
        None
    )


class _Config(Model):
    scripts: Annotated[list[_Entry], Field(max_length=256)]


async def read(client: Client, stage: str, ip: str) -> list[Script]:
    """Read a host's scripts for a stage, in their order. `stage` is preprocess or postprocess."""
    if not (found := await _config(client, stage, ip)):
        return []
    scripts = []
    config = _parsed(_Config, found, "config.json")
    for entry in sorted(config.scripts, key=lambda entry: entry.order):
        name, label = entry.script_name, f"bke.{stage}.script"
        held = await _get(client, name) or {"metadata": {}}
        text = held.get("data", {}).get(name)
        if text is None or held["metadata"].get("labels", {}).get(label) != "true":
            raise _failure(name, f"is missing, or lacks the key {name} or the label {label}=true")
        filled = _filled(text, {"NODE_IP": ip, **(entry.params or {})})
        scripts.append(Script(f"{NAMESPACE}/{name}#{entry.order}", filled, _SECONDS))
    return scripts


async def _config(client: Client, stage: str, ip: str) -> Object | None:
    """Return the first ConfigMap that exists: the one for all, the node's batch's, or its own."""
    if found := await _get(client, f"{stage}-all-config"):
        return found
    if mapping := await _get(client, f"{stage}-node-batch-mapping"):
        batch = _parsed(RootModel[dict[str, str]], mapping, "mapping.json").root.get(ip)
        if batch and (found := await _get(client, f"{stage}-config-batch-{batch}")):
            return found
    return await _get(client, f"{stage}-config-node-{ip}")


def _filled(text: str, values: dict[str, str]) -> str:
    return re.sub(r"\$\{(\w+)\}", lambda blank: values.get(blank[1], blank[0]), text)


def _parsed(model: type[M], config_map: Object, key: str) -> M:
    try:
        return model.model_validate_json(config_map.get("data", {}).get(key, ""))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        problem = f"has an unusable {key}: {'.'.join(map(str, first['loc']))} {first['msg']}"
        raise _failure(config_map["metadata"]["name"], problem) from None


async def _get(client: Client, name: str) -> Object | None:
    return await client.get(CONFIG_MAPS, Key(NAMESPACE, name)) if name else None


def _failure(name: str, problem: str) -> Failure:
    return Failure(Reason.HOOK_FAILED, f"ConfigMap {NAMESPACE}/{name} {problem}. Correct it.")
