"""What a BKECluster's hooks and receivers must look like."""

from collections.abc import Iterator

from bke_operator.admission import field_rules, staging_rules
from bke_operator.admission.problems import Problem
from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.hooks import PLACEHOLDER, Hook, Hooks

_PLACEHOLDERS = "{name}, {node}, {ip}, {namespace}, {cluster} or {operation}"


def problems(spec: ClusterSpec) -> Iterator[Problem]:
    for stage, hooks in spec.hooks:
        at = f"spec.hooks.{Hooks.model_fields[stage].alias}"
        yield from field_rules.size(at, hooks)
        for index, hook in enumerate(hooks[: field_rules.MAX_ENTRIES]):
            yield from _hook(f"{at}[{index}]", hook)
    for index, receiver in enumerate(spec.notify):
        at = f"spec.notify[{index}].urlSecretRef.name"
        yield from field_rules.object_name(at, receiver.url_secret_ref.name)


def _hook(at: str, hook: Hook) -> Iterator[Problem]:
    if hook.node_selector:
        yield from staging_rules.selector(f"{at}.nodeSelector", hook.node_selector)
    if not (call := hook.http):
        if not (hook.config_map and hook.key):
            yield Problem(at, "names nothing to run", "give configMap and key, or http")
        else:
            yield from field_rules.object_name(at, hook.config_map)
        return
    if hook.config_map or hook.key:
        yield Problem(at, "has both a script and a request", "make two hooks of it")
    url = PLACEHOLDER.sub("host", call.url)
    yield from field_rules.call_url(f"{at}.http.url", url, _PLACEHOLDERS)
    if ref := call.credentials_secret_ref:
        yield from field_rules.object_name(f"{at}.http.credentialsSecretRef.name", ref.name)
