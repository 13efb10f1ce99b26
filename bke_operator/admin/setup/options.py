"""The options of an installation that exists, which stay until they are changed by name."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bke_operator.api import names
from bke_operator.api.base import Key, Object
from bke_operator.kube.client import Client
from bke_operator.kube.resources import DEPLOYMENTS
from bke_operator.manifests import Options

_ALTERNATIVES = (("bundle_in_image", "bundle_claim", "bundle_host_path"), ("proxy", "proxy_secret"))
_NEEDS = {"kwok_image": "test_mode", "autoscaler_image": "autoscale"}


def changed(present: Options, given: Mapping[str, Any]) -> Options:
    """Apply the options that were given, and turn off those that they replace or leave unused."""
    off = {
        name
        for group in _ALTERNATIVES
        if any(given.get(chosen) for chosen in group)
        for name in group
    }
    off |= {name for name, needed in _NEEDS.items() if needed in given and not given[needed]}
    defaults = {name: getattr(Options(), name) for name in off}
    return replace(present, **{**defaults, **given})


async def installed(client: Client) -> Options:
    """Read the options from the Deployments themselves, whichever release or tool made them."""
    operator, simulator, autoscaler = [
        await client.get(DEPLOYMENTS, Key(names.SYSTEM_NAMESPACE, name))
        for name in (names.OPERATOR, names.SIMULATOR, names.AUTOSCALER)
    ]
    if not operator:
        return Options()
    container = _container(operator)
    flags = dict(argument.partition("=")[::2] for argument in container.get("args", ()))
    variables = {variable["name"]: variable for variable in container.get("env", ())}
    proxy = variables.get("HTTPS_PROXY", {})
    proxy_secret = proxy.get("valueFrom", {}).get("secretKeyRef", {})
    bundle: Object = next((v for v in _pod(operator)["volumes"] if v["name"] == "bundle"), {})
    kwok_image = ""
    if simulator and "simulate" not in _container(simulator).get("args", ()):
        kwok_image = _container(simulator)["image"]
    return Options(
        image=container["image"],
        test_mode="--test-mode" in flags,
        pull_secret=_pull_secret(operator),
        bundle_in_image="--bundle" in flags and not bundle,
        bundle_claim=bundle.get("persistentVolumeClaim", {}).get("claimName", ""),
        bundle_host_path=bundle.get("hostPath", {}).get("path", ""),
        migrate_bke_passwords="--migrate-bke-passwords" in flags,
        autoscale=flags.get("--autoscale", ""),
        autoscaler_image=_container(autoscaler)["image"] if autoscaler else "",
        kwok_image=kwok_image,
        verbosity=sum(flag.count("v") for flag in flags if flag.startswith("-v")),
        json_logs=flags.get("--log-format") == "json",
        proxy=_text(proxy),
        proxy_secret=proxy_secret["name"] if proxy_secret.get("key") == "url" else "",
        no_proxy=_text(variables.get("NO_PROXY", {})),
    )


def _pod(deployment: Object) -> Object:
    return dict(deployment["spec"]["template"]["spec"])


def _container(deployment: Object) -> Object:
    name = deployment["metadata"]["name"]
    containers: list[Object] = _pod(deployment)["containers"]
    return next(each for each in containers if each["name"] == name)


def _text(variable: Object) -> str:
    return str(variable.get("value", "")).replace("$$", "$")


def _pull_secret(deployment: Object) -> str:
    """Return a Deployment's pull secret, at best the one that `install` has set.

    Those that others have added outlast an apply.
    """
    entries = deployment["metadata"].get("managedFields", ())
    ours = str([entry["fieldsV1"] for entry in entries if entry["manager"] == names.OPERATOR])
    secrets: list[str] = [each["name"] for each in _pod(deployment).get("imagePullSecrets", ())]
    return max(secrets, key=lambda name: f'k:{{"name":"{name}"}}' in ours, default="")
