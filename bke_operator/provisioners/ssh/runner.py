"""Putting a call together from the scripts, running it, and turning its failure into ours."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason
from bke_operator.provisioners import redaction
from bke_operator.provisioners.packages import KUBERNETES_PACKAGES
from bke_operator.provisioners.ssh.transport.session import Session
from bke_operator.provisioners.ssh.transport.shell import Result, assignments, source

# These only end a command that hangs. A dead host is noticed sooner, by its silence.
READ_SECONDS, WORK_SECONDS = 120, 1200


@dataclass(frozen=True)
class Runner:
    """The runner of our scripts on one host.

    In its methods, `scripts` names those to read; `before` sets their variables, and `call` comes
    after.
    """

    session: Session
    owner: str
    secrets: Sequence[str] = field(default=(), repr=False)  # a failure never shows them
    environment: Mapping[str, str] = field(default_factory=dict)  # of the user's scripts

    async def read(
        self, scripts: str, call: str = "", *, before: str = "", seconds: int = READ_SECONDS
    ) -> Result:
        text = self.text(scripts, call, before)
        return await self.session.run(text, seconds=seconds, changes=False)

    async def attempt(self, scripts: str, call: str = "", *, before: str = "") -> Result:
        """Run a change whose exit code the caller judges."""
        return await self.session.run(self.text(scripts, call, before), seconds=WORK_SECONDS)

    async def do(
        self,
        what: str,
        scripts: str,
        call: str = "",
        *,
        before: str = "",
        reason: Reason = Reason.INSTALL_FAILED,
        seconds: int = WORK_SECONDS,
        stdin: Sequence[Path] = (),
    ) -> Result:
        text = self.text(scripts, call, before)
        try:
            result = await self.session.run(text, seconds=seconds, stdin=stdin)
        except Failure as failure:
            if failure.reason is not Reason.TIMED_OUT:
                raise
            raise Failure(failure.reason, f"Cannot {what}. {failure}") from None
        if result.status:
            raise self.failure(what, result, reason)
        return result

    def failure(self, what: str, result: Result, reason: Reason) -> Failure:
        return Failure(reason, f"Cannot {what}: {self.cleaned(result).last_lines}")

    def cleaned(self, result: Result) -> Result:
        """Hide the secrets in an output, also earlier ones that the host may still have."""
        return replace(result, output=redaction.cleaned(result.output, self.secrets))

    def text(self, scripts: str, call: str, before: str = "") -> str:
        own = assignments(
            owner=self.owner,
            spared=" ".join(KUBERNETES_PACKAGES),
            environment=assignments(**self.environment),
        )
        return before + own + source("limits", "record", *scripts.split()) + call


def function(name: str, lines: Iterable[str]) -> str:
    return "\n".join((f"{name}() {{", ":", *lines, "}\n"))


def writing(call: str, files: dict[str, tuple[str, str]]) -> list[str]:
    """Return a `call PATH MODE TEXT` for each file."""
    return [shlex.join([call, path, *content]) for path, content in files.items()]
