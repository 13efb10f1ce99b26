"""Where the sandbox's processes run: on loopback, or in a private network with no way out."""

import ctypes
import http.client
import os
import socket
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bke_operator.api.errors import Error
from bke_operator.sandbox.local.commands import ADMIN_PATH, Argv, run, tool
from bke_operator.sandbox.local.processes import MEMBER_VARIABLE, Daemon
from bke_operator.sandbox.settings import Layout

LOOPBACK = "127.0.0.1"
GATEWAY = "192.168.200.1"
OTHER_MASTER = "192.168.200.2"
BRIDGE = "br0"
CLONE_NEWNET = 0x40000000


@dataclass(frozen=True)
class Network:
    """A sandbox's network.

    It runs commands and opens connections inside, from a process that stays outside.
    """

    layout: Layout
    private: bool

    @property
    def address(self) -> str:
        """Where the API servers listen."""
        return GATEWAY if self.private else LOOPBACK

    @property
    def holder(self) -> Daemon:
        """The idle process that keeps the namespace alive. Nothing is mounted to name it."""
        return self.daemon("network")

    def daemon(self, name: str) -> Daemon:
        return Daemon(name, self.layout.live / "run")

    def create(self) -> None:
        if not self.private:
            return
        ip = tool("ip", "iproute2")
        unshare = tool("unshare", "util-linux")
        self.holder.start([unshare, "--net", "sleep", "infinity"], self.environment())
        # What follows would change the machine's own network if it ran before unshare has.
        ours = Path("/proc/self/ns/net").readlink()
        self.holder.wait_until(lambda: self._namespace().readlink() != ours)
        commands = (
            "link set lo up",
            # Left alone, a bridge changes its address as ports come and go, and hosts lose it.
            f"link add {BRIDGE} address 02:00:c0:a8:c8:01 type bridge",
            f"address add {GATEWAY}/24 dev {BRIDGE}",
            f"link set {BRIDGE} up",
        )
        self.run([ip, "-batch", "-"], stdin="\n".join(commands))
        self.run(["tee", "/proc/sys/net/ipv4/ip_forward"], stdin="1")  # between the hosts' Pods
        # The hosts' name server is a closed port. It would seem silent after a few refusals.
        self.run(["tee", "/proc/sys/net/ipv4/icmp_ratelimit"], stdin="0")

    def enter(self, argv: Argv) -> list[str]:
        """Return `argv`, made to run inside. It keeps its process id, signals and exit code."""
        if not self.private:
            return list(map(str, argv))
        nsenter = tool("nsenter", "util-linux")
        return [nsenter, f"--net={self._namespace()}", "--", *map(str, argv)]

    def environment(self, kubeconfig: Path | None = None) -> dict[str, str]:
        """Return the caller's environment, made to lead to this sandbox and to no other cluster."""
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not (name.lower().endswith("_proxy") or name.startswith("KUBERNETES_"))
        }
        path = (self.layout.bin, Path(sys.executable).parent, inherited.get("PATH", os.defpath))
        return {
            **inherited,
            "PATH": ":".join(map(str, (*path, ADMIN_PATH))),
            "KUBECONFIG": str(kubeconfig or os.devnull),
            "KUBECACHEDIR": str(self.layout.live / "kubectl-cache"),
            "BKE_SANDBOX_DIR": str(self.layout.directory),
            MEMBER_VARIABLE: self.layout.identity,
        }

    def run(self, argv: Argv, *, stdin: str = "", kubeconfig: Path | None = None) -> str:
        return run(self.enter(argv), stdin=stdin, env=self.environment(kubeconfig))

    def start(self, daemon: Daemon, argv: Argv, kubeconfig: Path | None = None) -> None:
        daemon.start(self.enter(argv), self.environment(kubeconfig))

    def move_in(self) -> None:
        """Move the calling thread inside for good, with all that it starts from then on."""
        if not self.private:
            return
        with self._namespace().open() as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
                reason = os.strerror(ctypes.get_errno())
                raise Error(f"cannot enter the sandbox's network ({reason}): run as root")

    def new_socket(self) -> socket.socket:
        """Make a TCP socket that connects from inside, or listens there."""
        if not self.private:
            return socket.socket()

        # A namespace is a property of a thread, and a socket stays in the one that made it.
        def from_inside() -> socket.socket:
            self.move_in()
            return socket.socket()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(from_inside).result()

    def connect(self, host: str, port: int, timeout: float = 10) -> socket.socket:
        """Open a TCP connection from inside."""
        connection = self.new_socket()
        try:
            connection.settimeout(timeout)
            connection.connect((host, port))
        except OSError:
            connection.close()
            raise
        return connection

    def accepts(self, host: str, port: int) -> bool:
        try:
            self.connect(host, port).close()
        except OSError:
            return False
        return True

    def get(self, host: str, port: int, path: str, tls: ssl.SSLContext | None = None) -> str | None:
        """Send an HTTP GET from inside.

        Return the body if the status is 200, and otherwise None.
        """
        client = http.client.HTTPConnection(host, port)
        try:
            client.sock = self.connect(host, port)
            if tls:
                client.sock = tls.wrap_socket(client.sock, server_hostname=host)
            client.request("GET", path)
            answer = client.getresponse()
            body = answer.read().decode()
        except (OSError, http.client.HTTPException):
            return None
        finally:
            client.close()
        return body if answer.status == http.HTTPStatus.OK else None

    def _namespace(self) -> Path:
        if not (process := self.holder.process):
            raise Error("the sandbox's network is gone: run `bke-operator sandbox down`, then `up`")
        return Path(f"/proc/{process.pid}/ns/net")
