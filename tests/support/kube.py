"""One cluster, driven as a user drives it: with the real kubectl and `bke-operator`."""

import json
import os
import shutil
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from bke_operator.api.versions import Version
from bke_operator.kube.resources import Resource, resource_of
from bke_operator.sandbox.local.network import Network
from bke_operator.sandbox.settings import DEFAULT_VERSION
from bke_operator.sandbox.supply import programs
from bke_operator.sandbox.supply.cache import Cache
from tests.support.direct import CLUSTER_SCOPED, KINDS, Direct, Refused
from tests.support.forking import run_module

Result = subprocess.CompletedProcess[str]
Word = str | Path


class CommandFailed(subprocess.CalledProcessError):
    """A failed command, with its output in the message."""

    def __str__(self) -> str:
        return f"{super().__str__()}\n{self.stdout[-4000:]}{self.stderr[-4000:]}"


def capture(
    argv: Sequence[Word], stdin: str | None = None, check: bool = True, **options: Any
) -> Result:
    """Run a command to its end. `options` go to `subprocess.run`."""
    __tracebackhide__ = True
    done = subprocess.run(
        argv, input=stdin or "", capture_output=True, text=True, errors="replace", **options
    )
    return _checked(done) if check else done


def _checked(done: Result) -> Result:
    __tracebackhide__ = True
    if done.returncode:
        raise CommandFailed(done.returncode, done.args, done.stdout, done.stderr)
    return done


class Kube:
    """The cluster that `kubeconfig` names. Commands run in `network`, or else on this machine."""

    def __init__(self, kubeconfig: Path, network: Network | None = None) -> None:
        self.kubeconfig = kubeconfig
        self._network = network

    def run(
        self,
        *argv: Word,
        stdin: str | None = None,
        check: bool = True,
        env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Result:
        """Run a command with KUBECONFIG set. `env` adds to the environment."""
        __tracebackhide__ = True
        return capture(self._enter(argv), stdin, check, env=self._environment(env), **options)

    def popen(
        self, *argv: Word, env: Mapping[str, str] | None = None, **options: Any
    ) -> subprocess.Popen[str]:
        """Start what `run` would run. `options` go to `Popen`; signals reach the command itself."""
        options.setdefault("text", True)
        return subprocess.Popen(self._enter(argv), env=self._environment(env), **options)

    def kubectl(self, *args: Word, **options: Any) -> Result:
        """The real kubectl. It takes `run`'s options, such as `stdin` and `check`."""
        __tracebackhide__ = True
        return self.run("kubectl", *args, **options)

    def cli(self, *args: Word, **options: Any) -> Result:
        """`bke-operator`. It takes `python`'s options."""
        __tracebackhide__ = True
        return self.python("bke_operator", *args, **options)

    def python(
        self, *argv: Word, stdin: str = "", check: bool = True, env: Mapping[str, str] | None = None
    ) -> Result:
        """Run a module as `run` would run `python -m`, but without waiting for its imports."""
        __tracebackhide__ = True
        done = run_module(list(map(str, argv)), stdin, self._environment(env), self._network)
        return _checked(done) if check else done

    def apply(self, *objects: Mapping[str, Any], check: bool = True) -> Result:
        """One `kubectl apply` of all the objects."""
        __tracebackhide__ = True
        manifests = "\n".join(map(json.dumps, objects))  # a List is slow to validate
        return self.kubectl("apply", "-f", "-", stdin=manifests, check=check)

    def get(self, kind: str, name: str | None = None, namespace: str | None = None) -> Any:
        """The named object, or None if there is none.

        Without a name: the list of them, in `namespace` or else in every namespace.
        """
        __tracebackhide__ = True
        if (resource := KINDS.get(kind)) and (namespace or not name or kind == "node"):
            with suppress(Refused):  # kubectl tries again, and reports what is wrong
                return self._read(
                    resource, "" if resource.kind in CLUSTER_SCOPED else namespace, name
                )
        scope = ["-n", namespace] if namespace else [] if name else ["--all-namespaces"]
        which = [name, "--ignore-not-found"] if name else []
        output = self.kubectl("get", kind, *which, *scope, "-o", "json").stdout
        if name:
            return json.loads(output) if output.strip() else None
        return json.loads(output)["items"]

    @property
    def release(self) -> Version:
        """The API server's."""
        return Version.parse(json.loads(self.kubectl("get", "--raw=/version").stdout)["gitVersion"])

    @cached_property
    def send(self) -> Direct:
        def connect(host: str, port: int) -> socket.socket:
            if self._network:
                return self._network.connect(host, port)
            return socket.create_connection((host, port), 10)

        return Direct(self.kubeconfig, connect)

    def create(self, *objects: Mapping[str, Any]) -> None:
        """Without kubectl, for what a test is not about."""
        __tracebackhide__ = True
        for obj in objects:
            self.send("POST", resource_of(obj).path(obj["metadata"].get("namespace", "")), obj)

    def _read(self, resource: Resource, namespace: str | None, name: str | None) -> Any:
        found = self.send("GET", resource.path(namespace or "", name or ""))
        if not found and not name:
            raise Refused(f"there is no such kind as {resource.kind}")
        for obj in filter(None, [found]) if name else found["items"]:
            obj["metadata"].pop("managedFields", None)
            obj |= {"apiVersion": resource.api_version, "kind": resource.kind}
        return found if name else found["items"]

    def _enter(self, argv: Sequence[Word]) -> list[str]:
        return self._network.enter(argv) if self._network else list(map(str, argv))

    def _environment(self, extra: Mapping[str, str] | None) -> dict[str, str]:
        if self._network:
            return {**self._network.environment(self.kubeconfig), **(extra or {})}
        path = os.environ["PATH"]
        if not shutil.which("kubectl"):
            path += f":{programs.kubernetes(Cache.default(), DEFAULT_VERSION)}"
        return {**os.environ, "PATH": path, "KUBECONFIG": str(self.kubeconfig), **(extra or {})}
