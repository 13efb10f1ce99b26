"""BKE's KubeletConfig: a kubelet's configuration and command line, with blanks to fill in."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

import yaml

from bke_operator.api.base import Key, Object, flag_name
from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason

_COMMAND = re.compile(r"\$\{(?:EXPR|expr)\|(.*?)\|END\}", re.DOTALL)
_BLANK = re.compile(rf"{_COMMAND.pattern}|\$\{{(\w+)\}}", re.DOTALL)
_MAX_TEXT = 64 << 10
# Ours to set, or of no use beside our containerd.
_DROPPED_FLAGS = """
    config kubeconfig bootstrap-kubeconfig hostname-override node-ip provider-id node-labels
    root-dir container-runtime container-runtime-endpoint pod-infra-container-image register-node
""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Template:
    key: Key
    found: bool = False
    configuration: str = ""
    command_line: str = ""
    variables: tuple[tuple[str, str], ...] = ()
    unused: tuple[str, ...] = ()  # its fields that have no effect

    @classmethod
    def of(cls, key: Key, obj: Object | None) -> "Template":
        if not obj:
            return cls(key)
        try:
            spec = obj.get("spec") or {}
            unit = spec.get("kubeletService") or {}
            service = unit.get("service") or {}
            raw = ((spec.get("kubeletConfig") or {}).get("kubelet.conf") or {}).get("raw", "")
            variables = tuple((k, str(v)) for k, v in (unit.get("variables") or {}).items())
            unused = [name for name in ("files", "commands") if spec.get(name)]
            unused += [name for name in ("execStartPre", "environment") if service.get(name)]
            line = service.get("execStart", "")
            if len(raw + line) > _MAX_TEXT:
                raise _invalid(key, f"is larger than {_MAX_TEXT >> 10} KiB")
        except (AttributeError, TypeError):
            raise _invalid(key, "does not have BKE's fields") from None
        return cls(key, True, raw, line, variables, tuple(unused))

    @property
    def commands(self) -> list[str]:
        """The commands that are to be run on the host. What each prints fills its blank."""
        return list(dict.fromkeys(_COMMAND.findall(f"{self.configuration}\n{self.command_line}")))

    def filled(
        self, variables: Mapping[str, str], outputs: Mapping[str, str]
    ) -> tuple[Object, dict[str, str]]:
        """Return the configuration and the flags, with their blanks filled in.

        As in BKE, an unknown variable stays as it is.
        """
        known = {**variables, **dict(self.variables)}

        def fill(blank: re.Match[str]) -> str:
            return known.get(blank[2], blank[0]) if blank[2] else outputs.get(blank[1], "0")

        try:
            text = _BLANK.sub(fill, self.configuration)
            if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
                raise _invalid(self.key, "uses a YAML alias")
            configuration = dict(yaml.safe_load(text) or {})
            words = shlex.split(_BLANK.sub(fill, self.command_line).replace("\\\n", " "))
        except (yaml.YAMLError, ValueError, TypeError, RecursionError):
            raise _invalid(
                self.key, "has a kubelet.conf or execStart that cannot be read"
            ) from None
        return configuration, _flags(words[1:])


def _flags(words: list[str]) -> dict[str, str]:
    flags = {}
    for word, following in zip(words, [*words[1:], "-"], strict=False):
        if word.startswith("-"):
            name, has_value, value = word.lstrip("-").partition("=")
            apart = "true" if following.startswith(("-", "$")) else following
            flags[flag_name(name)] = value if has_value else apart
    return {name: value for name, value in flags.items() if name not in _DROPPED_FLAGS}


def _invalid(key: Key, problem: str) -> Failure:
    return Failure(Reason.PREFLIGHT_FAILED, f"KubeletConfig {key} {problem}. Correct it.")
