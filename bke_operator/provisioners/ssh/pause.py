"""Getting the pause image onto a host, and starting a container from it."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

from bke_operator.api import names
from bke_operator.api.checks import Check, Finding, require_none_blocks
from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason
from bke_operator.api.tables import Table
from bke_operator.api.versions import Version
from bke_operator.provisioners import redaction
from bke_operator.provisioners.plan import Plan
from bke_operator.provisioners.ssh import settings
from bke_operator.provisioners.ssh.runner import Runner, function
from bke_operator.provisioners.ssh.runtime import Runtime, full_name
from bke_operator.provisioners.ssh.settings import containerd, registries
from bke_operator.provisioners.ssh.transport.shell import Result, assignments

_LOG_PREFIX = re.compile(r'time="[^"]*" level=\w+ msg=')
_NO_TOKEN = re.compile(r"anonymous token|insufficient_scope|401 Unauthorized|403 Forbidden")


@dataclass(frozen=True)
class Pull:
    image: str
    login: tuple[str, ...] = field(repr=False)  # see registries.with_logins

    @classmethod
    def of(cls, plan: Plan, image: str = "") -> Self:
        image = full_name(image or settings.pause_image(plan))
        host, accesses = image.partition("/")[0], settings.registries_of(plan)
        return cls(image, registries.with_logins(plan.cluster, accesses, host) or ())

    @property
    def call(self) -> str:
        return shlex.join(["pull_pause_image", *self.login])

    def may_need_daemon(self, runtime: Version | None) -> bool:
        """Tell whether the pull may work only through containerd's daemon.

        Before 2.1, ctr does not take our login to a registry's token server. The daemon does.
        """
        return bool(self.login) and (runtime or (1,)) < (2, 1, 0)

    def findings(self, result: Result, runtime: Version | None) -> Iterator[Finding]:
        untried = self.may_need_daemon(runtime) and _NO_TOKEN.search(result.output)
        if result.status and not untried:
            # ctr logs what each mirror answered, and ends with the one that it thinks the worst.
            seen = f"the host cannot pull {self.image}: {_LOG_PREFIX.sub('', result.last_lines)}"
            remedy = (
                "Check imageRepo, spec.registries and spec.proxy, name another image as "
                "spec.containerd.cri.sandbox_image, or put it into a bundle"
            )
            yield Finding(Check.PAUSE_IMAGE, seen, "the image that every Pod needs", remedy)


async def pull(run: Runner, plan: Plan, runtime: Version | None, image: str = "") -> None:
    wanted = Pull.of(plan, image)
    values = assignments(pause_image=wanted.image)
    result = await run.attempt("pause", f"require_ours; {wanted.call}", before=values)
    found = wanted.findings(result, runtime)
    require_none_blocks([replace(f, seen=redaction.cleaned(f.seen, run.secrets)) for f in found])


async def read_runtime(run: Runner) -> Runtime:
    return Runtime.parse((await run.read("watch runtime", "await_runtime; runtime_state")).output)


async def provide(run: Runner, plan: Plan, runtime: Runtime) -> None:
    """Give a worker the pause image that its runtime names, or fail with the reason."""
    if Check.PAUSE_IMAGE in plan.node.spec.ignore_preflight or not runtime.pause_image:
        return
    # We neither pin an adopted host's image, nor know a way to it that only its daemon has.
    adopted = plan.node.pin(names.PIN_ADOPTED)
    if not adopted or (runtime.lacks_pause_image and not runtime.has_own_registries):
        await pull(run, plan, containerd.layout_of(runtime.config), runtime.pause_image)


def trial(plan: Plan, config: Table) -> str:
    """Define run_trial() of sandbox.sh, for a containerd with this configuration."""
    call = ["try_sandbox", *containerd.run_options(config)]
    calls = [] if Check.SANDBOX in plan.node.spec.ignore_preflight else [shlex.join(call)]
    image = assignments(pause_image=full_name(containerd.pause_image_in(config)))
    return image + function("run_trial", calls)


def trial_if_ready(plan: Plan, runtime: Runtime) -> str:
    """Define run_trial() for a worker. It does nothing where `try_sandbox` has more to do."""
    if runtime.obstacle or runtime.lacks_pause_image or not runtime.pause_image:
        return function("run_trial", ())
    return trial(plan, runtime.config)


async def try_sandbox(run: Runner, plan: Plan) -> None:
    """Start a container from the pause image, and fail if that does not work.

    It goes by what containerd has now, since a change or another tool may have configured it.
    """
    if Check.SANDBOX in plan.node.spec.ignore_preflight:
        return
    runtime = await read_runtime(run)
    if runtime.obstacle:
        message = f"No Pod can start [{Check.SANDBOX}]: {runtime.obstacle.rstrip('.')}."
        raise Failure(Reason.JOIN_FAILED, redaction.cleaned(message, run.secrets))
    if runtime.lacks_pause_image:
        await provide(run, plan, runtime)
    if runtime.pause_image:
        what = f"start a container from the pause image, so no Pod would run [{Check.SANDBOX}]"
        before = trial(plan, runtime.config)
        await run.do(what, "sandbox", "run_trial", before=before, reason=Reason.JOIN_FAILED)
