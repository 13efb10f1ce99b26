"""What a BKECluster must look like, as pure functions of it."""

import re
from collections.abc import Iterator

from pydantic import BaseModel

from bke_operator.admission import field_rules, hook_rules, staging_rules
from bke_operator.admission.problems import Problem, shown
from bke_operator.api import upkeep, versions
from bke_operator.api.base import SecretRef
from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.cluster_config import AuthSecretRef, TlsSecretRef
from bke_operator.api.syntax import is_address, is_dns_name

_SETTINGS = "spec.clusterConfig.cluster"
_RUNTIME_PARAMS = ("data-root", "cgroupDriver", "insecure-registries")
_HOST = r"(\w[-\w.]*|\[[0-9a-fA-F:]+\])(:\d{1,5})?"


def problems(spec: ClusterSpec) -> Iterator[Problem]:
    settings, artifacts = spec.settings, spec.artifacts
    for field, version in (
        (f"{_SETTINGS}.kubernetesVersion", settings.kubernetes_version),
        (f"{_SETTINGS}.containerdVersion", settings.containerd_version),
        ("spec.artifacts.runcVersion", artifacts.runc_version),
        ("spec.artifacts.cniVersion", artifacts.cni_version),
    ):
        if version and not re.fullmatch(versions.PATTERN, version):
            yield Problem(field, f"{shown(version)} is not a version", "write it as in v1.34.3")
    endpoint = spec.control_plane_endpoint
    if endpoint.host and not re.fullmatch(r"[-\w.:]+", endpoint.host, re.ASCII):
        reason = f"{shown(endpoint.host)} is not a host"
        yield Problem("spec.controlPlaneEndpoint.host", reason, "give an address or DNS name")
    if not 0 <= endpoint.port <= 65535:
        yield Problem("spec.controlPlaneEndpoint.port", "is not a port", "give 1 to 65535")
    yield from field_rules.labels(f"{_SETTINGS}.labels", settings.labels)
    yield from field_rules.kubelet(f"{_SETTINGS}.kubelet", settings.kubelet)
    yield from field_rules.capacity("spec.kwok.capacity", spec.kwok.capacity)
    if root := settings.container_runtime.param.get("data-root"):
        yield from field_rules.folder(f"{_SETTINGS}.containerRuntime.param.data-root", root)
    for name, digest in artifacts.sha256.items():
        if not re.fullmatch(r"(sha256:)?[0-9a-fA-F]{64}", digest):
            field = f"spec.artifacts.sha256[{shown(name)}]"
            yield Problem(field, "is not a SHA-256 digest", "give the 64 digits of sha256sum")
    yield from _networks(spec)
    yield from _upkeep(spec)
    yield from staging_rules.problems(spec)
    yield from _places(spec)
    yield from _secrets(spec)
    yield from field_rules.spec_size(spec)
    yield from hook_rules.problems(spec)


def new_logins(old: ClusterSpec | None, new: ClusterSpec) -> Iterator[Problem]:
    """Deny a login in a URL, where every reader sees it. One that is stored already may stay."""
    stored = set(_urls(old).values()) if old else set()
    for field, url in _urls(new).items():
        if "@" in url and url not in stored:
            owner = field.partition(".mirrors")[0].removesuffix(".https").removesuffix(".http")
            fix = (
                "remove it, put it into a labelled Secret with the keys username and password, "
                f"and name that in {owner}.credentialsSecretRef"
            )
            yield Problem(field, "holds a login, which would be stored in clear", fix)


def unused_fields(spec: ClusterSpec) -> Iterator[str]:
    yield from _extras("spec", spec)
    runtime, at = spec.settings.container_runtime, f"{_SETTINGS}.containerRuntime"
    yield from (f"{at}.param.{name}" for name in runtime.param if name not in _RUNTIME_PARAMS)
    if runtime.cri not in ("", "containerd"):
        yield f"{at}.cri"
    if runtime.runtime not in ("", "runc"):
        yield f"{at}.runtime"
    yield from field_rules.unused_volumes(f"{_SETTINGS}.kubelet", spec.settings.kubelet)


def _extras(at: str, part: BaseModel) -> Iterator[str]:
    yield from (f"{at}.{name}" for name in part.model_extra or ())
    for name, info in type(part).model_fields.items():
        if isinstance(value := getattr(part, name), BaseModel):
            yield from _extras(f"{at}.{info.alias}", value)


def _upkeep(spec: ClusterSpec) -> Iterator[Problem]:
    yield from field_rules.size("spec.maintenanceWindows", spec.maintenance_windows)
    for index, window in enumerate(spec.maintenance_windows[: field_rules.MAX_ENTRIES]):
        at = f"spec.maintenanceWindows[{index}]"
        for name, time in (("start", window.start), ("end", window.end)):
            if upkeep.minutes(time) is None:
                yield Problem(
                    f"{at}.{name}", f"{shown(time)} is not a time", 'write it as in "22:30"'
                )
        for day in window.days[: field_rules.MAX_ENTRIES]:
            if upkeep.weekday(day) is None:
                yield Problem(
                    f"{at}.days", f"{shown(day)} is not a day", "list each, as in [Sat, Sun]"
                )
        for name, numbers in (("weeks", window.weeks), ("daysOfMonth", window.days_of_month)):
            if 0 in numbers:
                yield Problem(f"{at}.{name}", "has 0", "count from 1, or from the end with -1")
        if window.weeks and not window.days:
            yield Problem(f"{at}.weeks", "needs days", "add those, as in days: [Tue]")
        for text in (each for each in window.except_dates if not upkeep.dates(each)):
            fix = 'write it as in "2027-12-24" or "2027-12-20/2028-01-06"'
            yield Problem(f"{at}.exceptDates", f"{shown(text)} is not a date or a period", fix)
        if not upkeep.time_zone(window.time_zone):
            reason = f"{shown(window.time_zone)} is not a time zone"
            yield Problem(f"{at}.timeZone", reason, "write it as in Europe/Berlin")
    if spec.repair and any(each.type == "Ready" for each in spec.repair.conditions):
        yield Problem(
            "spec.repair.conditions", "a Node that is not Ready is repaired anyway", "remove Ready"
        )
    if spec.repair and not spec.repair.is_healthy(10**6, 10**6):
        reason = f"{shown(spec.repair.min_healthy)} can never be met"
        yield Problem("spec.repair.minHealthy", reason, "give a number, or a share up to 100%")


def _networks(spec: ClusterSpec) -> Iterator[Problem]:
    for index, alias in enumerate(spec.host_aliases):
        at = f"spec.hostAliases[{index}]"
        if not is_address(alias.ip):
            yield Problem(f"{at}.ip", f"{shown(alias.ip)} is no address", "write it as in 10.0.0.1")
        for name in (each for each in alias.hostnames if not is_dns_name(each)):
            fix = "list each by itself, in lower case"
            yield Problem(f"{at}.hostnames", f"{shown(name)} is not a DNS name", fix)
    if not spec.settings.networking.services:
        reason = f"{shown(spec.settings.networking.service_subnet)} is not a network"
        yield Problem(
            f"{_SETTINGS}.networking.serviceSubnet", reason, "write it as in 10.96.0.0/16"
        )


def _secrets(spec: ClusterSpec) -> Iterator[Problem]:
    refs: dict[str, SecretRef | AuthSecretRef | TlsSecretRef | None] = {
        f"spec.registries[{index}].credentialsSecretRef": registry.credentials_secret_ref
        for index, registry in enumerate(spec.registries)
    }
    if spec.proxy:
        refs["spec.proxy.credentialsSecretRef"] = spec.proxy.credentials_secret_ref
    refs["spec.artifacts.credentialsSecretRef"] = spec.artifacts.credentials_secret_ref
    repos = {"httpRepo": spec.settings.http_repo, "imageRepo": spec.settings.image_repo}
    for name, repo in repos.items():
        refs[f"{_SETTINGS}.{name}.authSecretRef"] = repo.auth_secret_ref if repo else None
        refs[f"{_SETTINGS}.{name}.tlsSecretRef"] = repo.tls_secret_ref if repo else None
    for field, ref in refs.items():
        if ref and ref.name:
            yield from field_rules.object_name(f"{field}.name", ref.name)


def _urls(spec: ClusterSpec) -> dict[str, str]:
    urls = {f"spec.artifacts.mirrors.{name}": url for name, url in spec.artifacts.mirrors}
    if spec.proxy:
        urls |= {"spec.proxy.http": spec.proxy.http, "spec.proxy.https": spec.proxy.https}
    for index, registry in enumerate(spec.registries):
        at = f"spec.registries[{index}]"
        urls |= {f"{at}.mirrors[{n}]": url for n, url in enumerate(registry.mirrors)}
    return urls


def _places(spec: ClusterSpec) -> Iterator[Problem]:
    yield from field_rules.size("spec.registries", spec.registries)
    for index, registry in enumerate(spec.registries):
        at = f"spec.registries[{index}]"
        if not re.fullmatch(_HOST, registry.host, re.ASCII):
            reason = f"{shown(registry.host)} is not a registry's host"
            yield Problem(f"{at}.host", reason, "write it as in registry.example:5000")
    for field, url in _urls(spec).items():
        if url and not re.fullmatch(r"https?://[!-~]+", url):  # not shown: it may hold a login
            yield Problem(field, "is not a URL", "start it with http:// or https://")
