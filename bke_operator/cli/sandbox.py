"""`bke-operator sandbox`: a real cluster, the operator and bare hosts on this machine."""

import os
import re
import shlex
import shutil
import signal
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from bke_operator.api.errors import Error
from bke_operator.cli.help import App
from bke_operator.sandbox.progress import Progress
from bke_operator.sandbox.settings import DEFAULT_VERSION, KUBERNETES_VERSIONS, Flavor, Settings

if TYPE_CHECKING:
    from rich.status import Status

    from bke_operator.sandbox.lifecycle import Sandbox

app = App(
    help="Run a real cluster, the operator and bare hosts on this machine.\n\n"
    "The sandbox lives in $BKE_SANDBOX_DIR (default: your cache folder). Several can run at once.",
)

Command = Annotated[
    list[str], typer.Argument(metavar="-- COMMAND", help="The command and its arguments.")
]
VERSIONS = f"One of {', '.join(KUBERNETES_VERSIONS)}. The last number may be left out"


class Terminal(Progress):
    """A spinner for the running step and a line for each finished one, on standard error."""

    def __init__(self) -> None:
        self._title = ""
        self._status: Status | None = None

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        from rich.console import Console

        console = Console(stderr=True, highlight=False)
        if not console.is_terminal:
            console.print(f"{title} ...", soft_wrap=True)
        started = time.monotonic()
        if self._status:  # within another step, whose spinner it borrows
            outer, self._title = self._title, title
            self._status.update(title)
            yield
            self._title = outer
            return
        self._title = title
        try:
            with console.status(title) as self._status:
                yield
        finally:
            self._status = None
        if console.is_terminal:
            console.print(f"[green]✓[/] {title} [dim]{time.monotonic() - started:.1f} s[/]")

    def detail(self, text: str) -> None:
        from rich.text import Text

        if self._status:
            self._status.update(Text.assemble(self._title, (f" {text}", "dim")))


@app.command()
def up(
    hosts: Annotated[
        int,
        typer.Option(min=0, metavar="N", help="Boot N bare hosts; needs root. 0 is test mode."),
    ] = 0,
    vm: Annotated[
        bool, typer.Option("--vm", help="The hosts are Debian 13 machines, emulated by QEMU.")
    ] = False,
    kvm: Annotated[bool, typer.Option("--kvm", help="As --vm, but fast: use /dev/kvm.")] = False,
    kubernetes_version: Annotated[str, typer.Option(help=f"{VERSIONS}.")] = DEFAULT_VERSION,
    flavor: Annotated[
        Flavor, typer.Option(help="Set the cluster up as this tool would.")
    ] = "kubeadm",
    api_servers: Annotated[
        int,
        typer.Option(
            min=1, max=2, metavar="N", help="How many API servers to run; 2 needs --hosts."
        ),
    ] = 1,
    kwok: Annotated[
        bool, typer.Option("--kwok", help="Simulate with the kwok on PATH, and its ~/.kwok.")
    ] = False,
    metrics: Annotated[
        bool,
        typer.Option("--metrics", help="Run metrics-server, for `kubectl top`. Needs Go once."),
    ] = False,
    feature_gates: Annotated[
        str,
        typer.Option(
            metavar="NAME=true,...", help="Feature gates for the control plane and the kubelets."
        ),
    ] = "",
) -> None:
    """Start a sandbox, and return when it is usable."""
    from bke_operator.sandbox.lifecycle import Sandbox

    program = shutil.which("kwok") if kwok else None
    if kwok and hosts:
        raise Error("--kwok serves fake nodes: leave out --hosts")
    if kwok and not program:
        raise Error("--kwok needs a kwok on PATH: install it, or leave the option out")
    if (vm or kvm) and not hosts:
        raise Error("--vm and --kvm say what the hosts are: add --hosts N")
    if api_servers > 1 and not hosts:
        raise Error("a second API server needs the private network of --hosts N")
    program = program and os.path.realpath(program)
    settings = Settings(
        hosts > 0,
        kubernetes_version,
        program,
        virtual=vm or kvm,
        kvm=kvm,
        flavor=flavor,
        two_api_servers=api_servers == 2,
        metrics=metrics,
        feature_gates=feature_gates,
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    _describe(Sandbox.up(settings, hosts=hosts, progress=Terminal()), hosts)


@app.command("exec", context_settings={"allow_interspersed_args": False})
def exec_(command: Command) -> None:
    """Run a command in the sandbox's network, with kubectl on PATH and KUBECONFIG set."""
    sandbox = _open()
    environment = sandbox.network.environment(sandbox.cluster().kubeconfig)
    _become(sandbox.network.enter(command), environment)


@app.command()
def host(
    number: Annotated[int, typer.Argument(metavar="K", help="The host's number.")], command: Command
) -> None:
    """Run a command as root on host K (from 1), not through its sshd."""
    terminal = sys.stdin.isatty() and sys.stdout.isatty()
    _become(_open().host(number).enter(command, terminal=terminal), os.environ)


@app.command()
def restart(
    what: Annotated[str, typer.Argument(metavar="operator|host-K", help="What to restart.")],
    kill: Annotated[bool, typer.Option("--kill", help="Kill it without a clean shutdown.")] = False,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Reinstall the host: a bare disk and a new host key.")
    ] = False,
) -> None:
    """Restart the operator, or reboot a host. A host that does not exist yet is created."""
    if match := re.fullmatch(r"host-(\d+)", what):
        sandbox = _open()
        sandbox.boot(sandbox.host(int(match[1])), fresh=fresh, kill=kill)
    elif what != "operator":
        raise Error(f"cannot restart {what!r}: name `operator`, or a host such as `host-1`")
    elif fresh:
        raise Error("--fresh reinstalls a host, and does not apply to the operator")
    else:
        _open().deployment.restart_operator(kill=kill)


@app.command()
def logs(
    name: Annotated[str, typer.Argument(help="operator, simulator, kube-apiserver, etcd, ...")],
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing new lines.")
    ] = False,
) -> None:
    """Print the log of one of the sandbox's processes."""
    sandbox = _open()
    first = sandbox.deployment.operator().log
    paths = {path.stem: path for path in first.parent.glob("*.log")}
    if not (path := paths.get(first.stem if name == "operator" else name)):
        raise Error(f"there is no log of {name!r}: choose from {', '.join(sorted(paths))}")
    _become(["tail", "-n", "+1", *(["-f"] if follow else []), str(path)], os.environ)


@app.command()
def scale(
    replicas: Annotated[
        int, typer.Option(min=0, metavar="N", help="How many fake workers there should be.")
    ],
    zones: Annotated[
        int, typer.Option(min=0, metavar="N", help="Spread the new workers over this many zones.")
    ] = 0,
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="A label for the new workers' Nodes."),
    ] = None,
    cpu: Annotated[str, typer.Option(help="The CPUs of each new worker, such as 4.")] = "",
    memory: Annotated[str, typer.Option(help="The memory of each new worker, such as 16Gi.")] = "",
) -> None:
    """Create or delete the fake workers node-000000, node-000001, ... (test mode)."""
    from bke_operator.sandbox import scaling

    labels = {key: value for key, _, value in (each.partition("=") for each in label or ())}
    size = {name: amount for name, amount in (("cpu", cpu), ("memory", memory)) if amount}
    cluster = _open().cluster()
    with Terminal().step(f"Scaling to {replicas}"):
        created, deleted = scaling.scale(cluster, replicas, scaling.Shape(zones, labels, size))
    typer.echo(f"{replicas} numbered BKENodes: {created} created, {deleted} deleted.")


@app.command()
def upgrade(version: Annotated[str, typer.Argument(help=f"{VERSIONS}.")]) -> None:
    """Upgrade the control plane. Workers follow once the BKECluster's version is raised."""
    _open().upgrade(version)


@app.command()
def down() -> None:
    """Remove the sandbox, or whatever a crash left of it. Downloads are kept."""
    from bke_operator.sandbox import lifecycle

    typer.echo("The sandbox is down." if lifecycle.down() else "There was no sandbox.")


def _open() -> "Sandbox":
    from bke_operator.sandbox.lifecycle import Sandbox

    return Sandbox.open(progress=Terminal())


def _describe(sandbox: "Sandbox", hosts: int) -> None:
    from bke_operator.sandbox.host.base import PASSWORD

    if sandbox.settings.test_mode:
        typer.echo("The sandbox is up in test mode: its nodes are fake. To use it:\n")
        typer.echo(f"export KUBECONFIG={shlex.quote(str(sandbox.cluster().kubeconfig))}\n")
        typer.echo("or, with the kubectl that it brings:\n")
    else:
        typer.echo("The sandbox is up with real hosts, in a private network.\n")
        for machine in map(sandbox.host, range(1, hosts + 1)):
            typer.echo(f"{machine.name:9}{machine.ip}  user root, password {PASSWORD}")
        typer.echo("\nTo use it:\n")
    typer.echo("bke-operator sandbox exec -- kubectl get bkeclusters -A")


def _become(argv: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Replace this process, so that standard input, signals and the exit code need no relay."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that is inherited
    try:
        os.execvpe(argv[0], list(argv), environment)
    except OSError as error:
        typer.echo(f"error: cannot run {argv[0]}: {error.strerror}", err=True)
        raise typer.Exit(127 if isinstance(error, FileNotFoundError) else 126) from None
