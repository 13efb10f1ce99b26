"""Seeing what is done to a host, from the host's own side."""

from tests.support.machine import Machine
from tests.support.waiting import until

_SNAPSHOT = """
find / /var -xdev \\( -path /tmp -o -path /var/lib/apt/lists -o -path /var/cache/apt -o \\
  -path '/var/tmp/systemd-*' \\) -prune \\
  -o -type f -printf '%p %m %s %T@\\n' -o -printf '%p %y %m %l\\n' |
  grep -vE '^/var/log/(wtmp|btmp|lastlog) '
systemctl list-unit-files --no-legend | tr -s ' ' | grep -v '^session-'
systemctl list-units --no-legend --plain --type=service --state=running,failed | cut -d ' ' -f 1 |
  grep -v '^user@\\|logind\\|dbus'
ls /sys/class/net
cut -d ' ' -f 5 /proc/self/mountinfo | grep -v '^/run/user'
grep . /proc/sys/net/ipv4/ip_forward
"""

# Stands in front of a command: logs who runs it, and waits while /run/gate/COMMAND[-VERB] exists.
_SPY = """#!/bin/sh
name=${0##*/} session=$(cut -d ' ' -f 6 /proc/$$/stat)
echo "begin $session $name $1" >>/run/commands
trap 'echo "end $session $name $1" >>/run/commands' EXIT
trap 'exit 143' TERM # as a transfer gets that stalls, or is held
for gate in "/run/gate/$name" "/run/gate/$name-${1##*/}"; do
  [ ! -e "$gate" ] || ps -o ppid= -p "$session" >"$gate.sshd"
  while [ -e "$gate" ]; do sleep 0.05; done
done
"$(PATH=/usr/local/bin:/usr/bin command -v "$name")" "$@"
status=$?
# Only while there is a real one, or the host would not look bare.
[ ! -e /usr/local/bin/kubeadm ] || ln -sf dd /usr/local/sbin/kubeadm
[ -e /usr/local/bin/kubeadm ] || rm -f /usr/local/sbin/kubeadm
exit $status
"""


def snapshot(host: Machine) -> set[str]:
    """Files, units, links, mounts and forwarding, but for what any login changes."""
    return set(host.sh(_SNAPSHOT).stdout.splitlines())


def kubelet_pid(host: Machine) -> int:
    return int(host.sh("systemctl show -p MainPID --value kubelet").stdout)


def is_bare(host: Machine) -> bool:
    paths = "/var/lib/bke-operator /etc/kubernetes /var/lib/kubelet /usr/local/bin/*"
    left = host.sh(f"ls -d {paths} 2>/dev/null; pgrep -x 'kubelet|containerd'", check=False)
    assert not left.stdout, left.stdout
    return True


class Spy:
    """Watches, and can hold up, the commands that do a join's and a removal's work."""

    def __init__(self, host: Machine) -> None:
        self._host = host
        host.write("/usr/local/sbin/dd", _SPY, 0o755)
        host.sh("mkdir /run/gate; cd /usr/local/sbin; ln -s dd tar; ln -s dd systemctl")

    def hold(self, command: str) -> None:
        self._host.sh(f"touch /run/gate/{command}")

    def wait_until_held(self, command: str) -> None:
        until(
            lambda: not self._host.sh(f"test -s /run/gate/{command}.sshd", check=False).returncode,
            120,
        )

    def cut_connection(self, command: str) -> None:
        """End the sshd that started the held command, as a broken network would."""
        self._host.sh(f"kill -9 $(cat /run/gate/{command}.sshd)")

    def release(self, command: str) -> None:
        self._host.sh(f"rm -f /run/gate/{command}*")

    def runs(self, command: str) -> int:
        return sum(line[0] == "begin" and " ".join(line[2:]) == command for line in self._log())

    def overlaps(self) -> list[str]:
        """Commands that began while one from another login was still running."""
        running, found = [], []
        for event, session, *command in self._log():
            if event == "end":
                running.remove(session)
                continue
            if set(running) - {session}:
                found.append(" ".join(command))
            running.append(session)
        return found

    def _log(self) -> list[list[str]]:
        return [line.split() for line in self._host.sh("cat /run/commands").stdout.splitlines()]
