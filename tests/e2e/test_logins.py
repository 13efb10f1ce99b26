"""Every way in, and every way to be kept out, against one real sshd in one run of `check`."""

import shlex
from dataclasses import dataclass

import asyncssh
import pytest

from tests.support import Lab
from tests.support.hosts import add_addresses, check, configure_sshd, errors, sshd_log, user
from tests.support.workers import Fleet

PASSWORD = "right-password"
ODD_PASSWORD = """ 密码 "it's" $HOME & `id` \\n %s #! """
COMMAND_AS_PASSWORD = "touch /tmp/password-ran"

SSHD = """
Port 22
Port 2222
MaxStartups 100
Banner /etc/issue
HostKey /etc/ssh/ssh_host_ed25519_key
HostKey /etc/ssh/ecdsa
HostKey /etc/ssh/rsa
AuthorizedKeysFile /etc/ssh/authorized
LogLevel VERBOSE
Match User kbd*
  PasswordAuthentication no
  KbdInteractiveAuthentication yes
Match User both*
  KbdInteractiveAuthentication yes
Match User strict*
  MaxAuthTries 1
Match User keyonly
  PasswordAuthentication no
Match User twofold
  AuthenticationMethods publickey,password
Match User dead-end
  AllowTcpForwarding no
"""
ODDITIES = """
sed -i '/^AcceptEnv/d; /^Subsystem/d' /etc/ssh/sshd_config
ssh-keygen -q -N '' -t ecdsa -f /etc/ssh/ecdsa; ssh-keygen -q -N '' -t rsa -b 2048 -f /etc/ssh/rsa
echo 'Defaults:chinese passprompt="请输入密码：", lecture=always' >/etc/sudoers.d/zz
echo 'Defaults:tty requiretty' >>/etc/sudoers.d/zz
echo 'echo hostname=wrong; printf "\\033[1mno line break"; echo oops >&2' >/home/noisy/.bashrc
echo 'yes' >/home/endless/.bashrc
echo 'echo Welcome' >/home/tcsh/.cshrc
for name in expired kbd-expired key-expired; do chage -d 0 $name; done
"""
SUDO = {"nopasswd": "NOPASSWD: ALL", "key": "NOPASSWD: ALL", "unlisted": ""}
SHELLS = {"tcsh": "/usr/bin/tcsh", "nologin": "/usr/sbin/nologin"}
PASSWORDS = {"odd": ODD_PASSWORD, "nopasswd": COMMAND_AS_PASSWORD}

WAYS_IN = """
    odd kbd nopasswd chinese tcsh noisy port key passphrase twofold bastion by-public-key
    by-fingerprint
""".split()  # noqa: SIM905
KEPT_OUT = {
    "wrong": ("AuthenticationFailed", "rejected the password of wrong"),
    "kbd-wrong": ("AuthenticationFailed", "rejected the password"),
    "both-wrong": ("AuthenticationFailed", "rejected the password"),
    "strict-wrong": ("AuthenticationFailed", "rejected the password"),
    "strict-key": ("AuthenticationFailed", "rejected the key"),
    "keyonly": ("AuthenticationFailed", "allows no password"),
    "wrong-passphrase": ("CredentialsUnavailable", "another passphrase"),
    "expired": ("PasswordExpired", "has expired"),
    "kbd-expired": ("PasswordExpired", "has expired"),
    "key-expired": ("PasswordExpired", "has expired"),
    "wrong-sudo": ("SudoFailed", "rejected the password"),
    "no-sudo-password": ("SudoFailed", "sudo-password"),
    "two-lines": ("SudoFailed", "one-line password"),
    "tty": ("PreflightFailed", "Defaults:tty !requiretty"),
    "unlisted": ("PreflightFailed", "not in the sudoers"),
    "nologin": ("PreflightFailed", "cannot start sh"),
    "endless": ("PreflightFailed", "prints over 1 MiB"),
    "closed-port": ("HostUnreachable", "Connection refused"),
    "dead-end": ("HostUnreachable", "allows TCP forwarding"),
    "other-key": ("HostKeyMismatch", "no credentials were sent"),
    "other-fingerprint": ("HostKeyMismatch", "no credentials were sent"),
    "other-bastion": ("HostKeyMismatch", '{"bastion": {"hostKey"'),
}


@dataclass
class Tried:
    verdicts: dict
    log: str
    password_ran: bool


@pytest.fixture(scope="module")
def tried(real: Lab) -> Tried:
    """Each case has its own user, address and BKENode, all named like it."""
    host, cases = real.fresh_host(), [*WAYS_IN, *KEPT_OUT]
    key, stranger = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    users = "".join(
        user(n, PASSWORDS.get(n, PASSWORD), SUDO.get(n, "ALL"), SHELLS.get(n, "/bin/bash"))
        for n in cases
    )
    authorize = f"echo {shlex.quote(key.export_public_key().decode())} >/etc/ssh/authorized\n"
    configure_sshd(host, SSHD, users + authorize + ODDITIES)
    rsa, ecdsa = host.sh("cat /etc/ssh/rsa.pub /etc/ssh/ecdsa.pub").stdout.splitlines()

    plain = {"ssh-privatekey": key.export_private_key().decode()}
    encrypted = key.export_private_key(passphrase="open", rounds=2, ignore_few_rounds=True)
    locked = {"ssh-privatekey": encrypted.decode()}
    secrets = {
        "key": plain,
        "passphrase": locked | {"passphrase": "open\n", "sudo-password": PASSWORD},
        "twofold": plain | {"password": PASSWORD},
        "strict-key": {"ssh-privatekey": stranger.export_private_key().decode()},
        "wrong-passphrase": locked | {"passphrase": "shut"},
        "key-expired": plain,
        "wrong-sudo": {"password": PASSWORD, "sudo-password": "wrong-password"},
        "no-sudo-password": plain,
        "two-lines": plain | {"sudo-password": f"{PASSWORD}\n{COMMAND_AS_PASSWORD}"},
    }
    via = {"host": host.ip, "username": "bastion", "credentialsSecretRef": {"name": "key"}}
    specs = {
        **{name: {"password": password} for name, password in PASSWORDS.items()},
        **{name: {"password": "wrong-password"} for name in cases if name.endswith("wrong")},
        **{name: {"password": None, "credentialsSecretRef": {"name": name}} for name in secrets},
        "port": {"port": 2222},
        "closed-port": {"port": 2223},
        "bastion": {"bastion": via},
        "dead-end": {"bastion": via | {"username": "dead-end"}},
        "other-bastion": {"bastion": via | {"hostKey": stranger.get_fingerprint()}},
        "by-public-key": {"hostKey": rsa},
        "by-fingerprint": {"hostKey": asyncssh.import_public_key(ecdsa).get_fingerprint()},
        "other-key": {"hostKey": stranger.export_public_key().decode()},
        "other-fingerprint": {"hostKey": stranger.get_fingerprint()},
        "noisy": {"hostname": None},
    }
    with Fleet.of(real) as fleet:
        nodes = []
        for name, ip in zip(cases, add_addresses(host, len(cases)), strict=True):
            spec = {"ip": ip, "hostname": name, "username": name, "password": PASSWORD}
            nodes.append(fleet.bkenode(name, **spec | specs.get(name, {})))
        report = check(real, *nodes, *(fleet.secret(*each) for each in secrets.items()))
    ran = host.sh("test -e /tmp/password-ran", check=False).returncode == 0
    result = Tried(report["objects"], sshd_log(host), ran)
    real.sandbox.host(host.number).discard()
    return result


@pytest.mark.parametrize("case", WAYS_IN)
def test_gets_in_and_becomes_root(tried: Tried, case: str) -> None:
    assert errors(tried.verdicts[case]) == {}
    assert tried.verdicts[case]["hostChecked"]


@pytest.mark.parametrize("case", KEPT_OUT)
def test_says_what_keeps_it_out(tried: Tried, case: str) -> None:
    reason, words = KEPT_OUT[case]
    assert words in errors(tried.verdicts[case]).get(reason, ""), tried.verdicts[case]


@pytest.mark.parametrize("case", ["wrong", "kbd-wrong", "both-wrong", "strict-wrong"])
def test_a_wrong_password_is_tried_once(tried: Tried, case: str) -> None:
    failures = [line for line in tried.log.splitlines() if line.startswith("Failed ")]
    assert sum(f" for {case} from" in line for line in failures) == 1, failures


@pytest.mark.parametrize("case", ["other-key", "other-fingerprint", "other-bastion"])
def test_a_host_with_another_key_does_not_even_learn_the_user(tried: Tried, case: str) -> None:
    assert case not in tried.log


def test_what_login_scripts_print_is_no_fact(tried: Tried) -> None:
    assert tried.verdicts["noisy"]["nodeName"].startswith("host-")


def test_a_password_never_becomes_a_command(tried: Tried) -> None:
    assert not tried.password_ran


def test_no_password_is_printed_or_logged_by_the_host(tried: Tried) -> None:
    for password in (PASSWORD, "wrong-password", "密码 ", COMMAND_AS_PASSWORD):
        assert password not in tried.log + str(tried.verdicts)
