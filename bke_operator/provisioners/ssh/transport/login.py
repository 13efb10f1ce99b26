"""Getting in: one connection, a known host key, and at most one try of the password."""

import asyncio
import json
import os
import random
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

import asyncssh
from asyncssh import SSHClientConnection, SSHKey

from bke_operator.api import names
from bke_operator.api.base import Key
from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason
from bke_operator.provisioners.host import HOW_TO_MOVE, LoginFailure
from bke_operator.provisioners.plan import Plan
from bke_operator.provisioners.ssh.transport import algorithms

CONNECT_SECONDS = 8
GREETING_SECONDS = 30
LOGIN_SECONDS = 120  # sshd's own limit. PAM may wait for DNS or a directory server.
_RESETS = 5  # a busy sshd drops new connections at random (MaxStartups)
_DROPS = (asyncssh.ConnectionLost, ConnectionResetError, BrokenPipeError)
_OTHER_FORMATS = {
    "PuTTY-User-Key-File": "is in PuTTY's format (.ppk); export it with `puttygen KEY.ppk -O "
    "private-openssh -o KEY`, or in PuTTYgen with Conversions, Export OpenSSH key",
    "BEGIN SSH2 ENCRYPTED PRIVATE": "is in ssh.com's format; convert it with `ssh-keygen -i`",
    r"^\W*(ssh|ecdsa)-\S+ AAAA|PUBLIC KEY": "is a public key; give the file without .pub",
}


@dataclass(frozen=True)
class Login:
    node: Key
    host: str
    port: int
    username: str
    credentials: Mapping[str, str] = field(repr=False)
    host_key: str  # a public key, a fingerprint, or nothing on first contact
    is_bastion: bool = False
    is_worker: bool = False  # it has joined, and `host` is its Node's address

    @classmethod
    def hops(cls, plan: Plan) -> list[Self]:
        """Return the logins on the way to a host: the bastion's, if there is one, and its own."""
        node, spec = plan.node, plan.node.spec
        ref = spec.credentials_secret_ref
        given = plan.secrets[ref.name] if ref else {"password": plan.password}
        if plan.is_stranger:
            given = {name: text for name, text in given.items() if "password" not in name}
        key = _expected(spec.host_key, node.pin(names.PIN_HOST_KEY))
        host = cls(node.key, spec.ssh_host, int(spec.port), spec.username, given, key)
        hops = [replace(host, is_worker=bool(node.status.node_ref) and not spec.ssh_address)]
        if via := spec.bastion:
            given = plan.secrets[via.credentials_secret_ref.name]
            key = _expected(via.host_key, node.pin(names.PIN_BASTION_KEY))
            hops.insert(0, cls(node.key, via.host, int(via.port), via.username, given, key, True))
        return hops

    def __str__(self) -> str:
        return f"{'bastion ' * self.is_bastion}{self.host}:{self.port}"

    @property
    def pin_name(self) -> str:
        return names.PIN_BASTION_KEY if self.is_bastion else names.PIN_HOST_KEY

    def pin(self, shown: SSHKey | None) -> dict[str, str]:
        return {self.pin_name: _line(shown)} if shown else {}

    def trusts(self, key: SSHKey) -> bool:
        if self.host_key.startswith("SHA256:"):
            return key.get_fingerprint() == self.host_key.rstrip("=")
        return not self.host_key or _line(key).split() == self.host_key.split()[:2]


class _Client(asyncssh.SSHClient):
    """The client's side of a login.

    It answers by position, never by a prompt's text, which may be in any language.
    """

    def __init__(self, login: Login, sent: asyncio.Event) -> None:
        self._login, self._sent = login, sent
        self.shown: SSHKey | None = None
        self.asked_for_more = False
        self.on_key: Callable[[], None] = lambda: None

    @property
    def password_sent(self) -> bool:
        return self._sent.is_set()

    def validate_host_public_key(self, host: str, addr: str, port: int, key: SSHKey) -> bool:
        if not self.shown:  # it is shown again whenever the session's keys are renewed
            self.shown = key
            self.on_key()
        return key == self.shown and self._login.trusts(key)

    def password_auth_requested(self) -> str | None:
        password = None if self.password_sent else self._login.credentials.get("password")
        if password:
            self._sent.set()
        return password or None

    def password_change_requested(self, prompt: str, lang: str) -> tuple[str, str]:
        self.asked_for_more = True
        return NotImplemented  # type: ignore[no-any-return]

    def kbdint_auth_requested(self) -> str | None:
        return "" if self._login.credentials.get("password") and not self.password_sent else None

    def kbdint_challenge_received(
        self, name: str, instructions: str, lang: str, prompts: asyncssh.auth.KbdIntPrompts
    ) -> list[str] | None:
        if not prompts:
            return []
        self.asked_for_more = self.password_sent
        password = self.password_auth_requested() if len(prompts) == 1 else None
        return [password] if password else None


async def log_in(
    login: Login, tunnel: SSHClientConnection | None, sent: asyncio.Event
) -> SSHClientConnection:
    """Connect to a host, check its key and log in.

    `sent` is set once the password is on its way.
    """
    keys = await asyncio.to_thread(_private_keys, login)
    # Ask for the pinned type first: a host that merely gained another type is still the same.
    types = sorted(algorithms.KEY_TYPES, key=lambda name: not login.host_key.startswith(name))
    strangers: list[SSHKey] = []
    resets = 0
    while True:
        client = _Client(login, sent)
        try:
            return await _handshake(login, client, tunnel, keys, types)
        except asyncssh.HostKeyNotVerifiable as error:
            if not client.shown:
                raise _explained(login, client, error) from None
            kind = client.shown.get_algorithm()
            has_no_other = any(key.get_algorithm() == kind for key in strangers)
            strangers.append(client.shown)
            if has_no_other or not login.host_key.startswith("SHA256:"):
                raise _mismatch(login, strangers[0]) from None
            # The fingerprint may be another type's. This one stays on offer, as the last: with
            # none in common, sshd would hang up just as a busy one does.
            types.sort(key=lambda name: name == kind)
        except (asyncssh.Error, OSError) as error:
            dropped = isinstance(error, _DROPS)
            if client.shown or not dropped or (resets := resets + 1) > _RESETS:
                if not client.shown and (dropped or isinstance(error, asyncssh.KeyExchangeFailed)):
                    await _require_common_algorithms(login, tunnel)
                trusted = client.shown if client.shown and login.trusts(client.shown) else None
                raise LoginFailure(_explained(login, client, error), login.pin(trusted)) from None
            await asyncio.sleep(random.uniform(0.1, 0.4) * resets)


async def _require_common_algorithms(login: Login, tunnel: SSHClientConnection | None) -> None:
    if cause := printable(await algorithms.mismatch(login.host, login.port, tunnel)):
        raise Failure(Reason.HOST_UNREACHABLE, f"Cannot log in to {login}: {cause}.")


async def _handshake(
    login: Login,
    client: _Client,
    tunnel: SSHClientConnection | None,
    keys: list[SSHKey],
    types: list[str],
) -> SSHClientConnection:
    async with asyncio.timeout(CONNECT_SECONDS) as limit:

        def allow(seconds: float) -> None:
            if not limit.expired():
                limit.reschedule(asyncio.get_running_loop().time() + seconds)

        def connected() -> _Client:
            allow(GREETING_SECONDS)
            client.on_key = lambda: allow(LOGIN_SECONDS)
            return client

        return await asyncssh.connect(
            login.host,
            login.port,
            tunnel=tunnel or (),
            username=login.username,
            client_factory=connected,
            # Nothing ambient: no config, agent, default key, known_hosts file or Kerberos ticket.
            config=None,
            agent_path=None,
            client_keys=keys or None,
            known_hosts=([], [], []),
            x509_trusted_certs=None,
            gss_host=None,
            preferred_auth=("publickey", "password", "keyboard-interactive"),
            server_host_key_algs=[name for kind in types for name in algorithms.KEY_TYPES[kind]],
            encryption_algs=algorithms.CIPHERS,
            login_timeout=0,
            compression_algs=["none"],
            keepalive_interval=5,
            keepalive_count_max=6,
        )


def _private_keys(login: Login) -> list[SSHKey]:
    given = login.credentials
    if not given.get("ssh-privatekey"):
        if given.get("password"):
            return []
        problem = "has neither of the keys password and ssh-privatekey, or none for this host"
    else:
        try:
            return [asyncssh.import_private_key(given["ssh-privatekey"], given.get("passphrase"))]
        except ValueError:  # asyncssh's own errors, and those of the libraries below it
            problem = f"has an ssh-privatekey that {_key_problem(given['ssh-privatekey'])}"
    raise Failure(Reason.CREDENTIALS_UNAVAILABLE, f"The Secret for {login} {problem}. Correct it.")


def _key_problem(text: str) -> str:
    for start, problem in _OTHER_FORMATS.items():
        if re.search(start, text[:200]):
            return problem
    return "is damaged, or needs another passphrase"


def expired(login: Login) -> Failure:
    return Failure(
        Reason.PASSWORD_EXPIRED,
        f"The password of {login.username} on {login} has expired, or a second factor is needed. "
        "Renew it by hand, and give the new one.",
    )


def _explained(login: Login, client: _Client, error: Exception) -> Failure:
    if client.asked_for_more:
        return expired(login)
    # sshd hangs up with a protocol error after too many failures.
    refused = client.shown and isinstance(error, asyncssh.ProtocolError)
    if refused or isinstance(error, asyncssh.PermissionDenied):
        what = "password" if client.password_sent else "key, or allows no password,"
        return Failure(
            Reason.AUTHENTICATION_FAILED,
            f"Authentication failed: {login} rejected the {what} of {login.username}. Correct the "
            "credentials; if they are right, check sshd's PermitRootLogin and "
            "PasswordAuthentication.",
        )
    if isinstance(error, OSError):
        code = error.errno or 0
        cause = os.strerror(code) if code > 0 else str(error) or "timed out"
    else:
        cause = printable(str(error))[:200]
    way = "any firewall on the way"
    if isinstance(error, asyncssh.ChannelOpenError):
        way = "that the bastion has a route to it and allows TCP forwarding"
    elif isinstance(error, _DROPS):
        way = "whether sshd is busy (MaxStartups) or has banned this address"
    moved = f" If it has a new address, {HOW_TO_MOVE}." if login.is_worker else ""
    return Failure(
        Reason.HOST_UNREACHABLE,
        f"Cannot reach {login} over SSH: {cause}. Check the address and port, that the host is on "
        f"and runs sshd, and {way}.{moved}",
    )


def _mismatch(login: Login, shown: SSHKey) -> Failure:
    trust = {"hostKey": shown.get_fingerprint()}
    patch = json.dumps({"spec": {"bastion": trust} if login.is_bastion else trust})
    return Failure(
        Reason.HOST_KEY_MISMATCH,
        f"{login} shows another host key than the expected one, so no credentials were sent. If "
        f"`ssh-keygen -lf` on that host confirms {shown.get_fingerprint()}, trust it: kubectl "
        f"patch bn {login.node.name} -n {login.node.namespace} --type merge -p '{patch}'",
    )


def printable(text: str) -> str:
    """Drop the control characters from a text, but for tabs and line feeds.

    What a host says may end up in a status, and from there on a terminal.
    """
    return re.sub(r"[\0-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def _expected(given: str, pinned: str) -> str:
    """Return the host key or the fingerprint that the host has to show.

    A fingerprint does not tell the key's type. Once its key is pinned, no guessing is needed.
    """
    with suppress(ValueError):
        if pinned and asyncssh.import_public_key(pinned).get_fingerprint() == given:
            return pinned
    return given or pinned


def _line(key: SSHKey) -> str:
    return key.export_public_key().decode().strip()
