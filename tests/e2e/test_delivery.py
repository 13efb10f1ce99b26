"""The routes by which programs reach real hosts: a peer, a mirror and SSH."""

import re
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager

from bke_operator.artifacts import Component
from bke_operator.artifacts.bundle import read_index
from bke_operator.provisioners.ssh.transport.shell import assignments, source
from bke_operator.sandbox.local.network import GATEWAY
from tests.support import until
from tests.support.hosts import ROOT, configure_sshd, run_pod, serving, sshd_log, user
from tests.support.sources import use
from tests.support.workers import pod_spec

MB = 1 << 20
PROGRAMS = "sha256sum /usr/local/bin/* /opt/cni/bin/*"
SERVERS = "ss -Hltn 'sport >= :10271 and sport <= :10273'; pgrep -u 65534 || true"
SERVERS += "; find /var/lib/bke-operator -name 'serving.*'"


def delivered(lab):
    found = re.findall(r'bke_delivered_bytes_total\{route="(\w+)"\} (\S+)', lab.metrics())
    return Counter({route: float(count) for route, count in found})


def hold(lab, fleet, host, first=":"):
    """Stop a host's join after its install, until it has /run/go."""
    script = f'[ "$BKE_NAME" = {host.name} ] || exit 0; {first}; touch /run/held\n'
    script += "until [ -e /run/go ]; do sleep 0.1; done"
    lab.apply(fleet.object("ConfigMap", "hooks", data={"hold": script}))
    fleet.patch_cluster(hooks={"preJoin": [{"configMap": "hooks", "key": "hold"}]})
    lab.apply(fleet.bkenode(host))
    until(lambda: not host.sh("test -e /run/held", check=False).returncode)


def let_go(fleet, host):
    host.sh("touch /run/go")
    fleet.reach(host.name, "Ready")


@contextmanager
def far_away(lab, host):
    """Give the fields of a BKENode that reaches the host with round trips of 50 ms."""
    argv = (sys.executable, "-m", "benchmarks.relay", "50", f"{GATEWAY}:2250", f"{host.ip}:22")
    with lab.popen(*argv, cwd=ROOT) as relay:
        try:
            until(lambda: lab.sandbox.network.accepts(GATEWAY, 2250))
            yield {"sshAddress": GATEWAY, "port": "2250"}
        finally:
            relay.kill()


def test_hosts_that_join_together_serve_each_other_and_then_stop(real, cluster):
    hosts, before = [real.fresh_host() for _ in range(3)], delivered(real)
    cluster.join(*hosts)

    assert (delivered(real) - before)["peer"] > 100 * MB
    assert len({host.sh(PROGRAMS).stdout for host in hosts}) == 1
    until(lambda: not any(host.sh(SERVERS).stdout for host in hosts))
    run_pod(cluster, "web", pod_spec(hosts[-1].name))


def test_a_peers_corrupt_program_is_refused_and_push_asks_no_peer(real, cluster):
    peer, taker, pushed = (real.fresh_host() for _ in range(3))
    damage = "printf '!' | dd of=/opt/cni/bin/loopback bs=1 seek=9999 conv=notrunc"
    hold(real, cluster, peer, damage)

    before = delivered(real)
    cluster.join(taker)
    assert re.search(f"Not using peer {peer.ip}: .* another SHA-256", real.operator_log())
    assert (delivered(real) - before)["peer"] > 100 * MB, "its other programs were right"
    assert (delivered(real) - before)["ssh"] < 30 * MB, "only the plugins were sent anew"
    until(lambda: not peer.sh(SERVERS).stdout)

    cluster.patch_cluster(artifacts={"delivery": "Push"})
    before = delivered(real)
    # This one is also far away, and allows fewer channels than its upload would like.
    configure_sshd(pushed, "MaxSessions 3", user("ops", "secret") + "ln -sf bash /usr/bin/sh")
    with far_away(real, pushed) as address:
        cluster.join(pushed, username="ops", password="secret", **address)
    assert "no more sessions" in sshd_log(pushed)
    assert (delivered(real) - before).keys() == {"ssh"}
    assert taker.sh(PROGRAMS).stdout == pushed.sh(PROGRAMS).stdout != peer.sh(PROGRAMS).stdout
    let_go(cluster, peer)


def test_a_peer_that_cannot_serve_costs_nothing_but_the_shortcut(real, cluster):
    peer, taker = real.fresh_host(), real.fresh_host()
    hold(real, cluster, peer, "rm /usr/bin/systemd-socket-activate")
    cluster.join(taker)
    assert re.search(f"Not using peer {peer.ip}: .*systemd-socket-activate", real.operator_log())
    assert "lastFailure" not in cluster.status(taker.name)
    let_go(cluster, peer)


def test_the_server_gives_only_what_a_ticket_is_for_and_ends_with_its_login(real):
    host, ticket, other = real.fresh_host(), "a" * 32, "b" * 32
    stage = "/var/lib/bke-operator/stage"
    host.sh(f"(umask 077; mkdir -p {stage}); echo layers >{stage}/image")
    offers = f"{ticket} /etc/hostname image\n{other} /etc/shadow"
    values = assignments(mark="m", address=f"{host.ip}:10271", offers=offers)

    def ask(text):
        with real.connect(host.ip, 10271) as connection:
            connection.sendall(text.encode())
            return connection.makefile().read()

    with host.popen("timeout 600 sh", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as login:
        login.stdin.write(f"{{\n{values}{source('serve')}\nexit\n}}\n")
        login.stdin.flush()
        assert "Listening" in login.stdout.readline()
        host.sh(f"rm -r {stage}")
        assert ask(ticket) == f"{host.name}\nlayers\n"
        assert ask(other) == "", "nobody may not read that"
        for wrong in ("c" * 32, "*" * 32, "/etc/hostname".ljust(32), "\n" * 32):
            assert ask(wrong) == ""
        assert host.sh(SERVERS).stdout
        login.stdin.close()
        until(lambda: not host.sh(SERVERS).stdout)


def test_files_are_fetched_ahead_and_a_mirror_is_used_until_it_is_wrong(
    real, cluster, files, tmp_path
):
    first, second = real.fresh_host(), real.fresh_host()
    kubelet = next(files / e.file for e in read_index(files) if e.component is Component.KUBELET)
    real.restart_operator(args=[f"--cache-dir={tmp_path / 'cache'}"])
    with serving(real, "mirror", "--bundle", files) as server:
        use(cluster, server, "Official", mirrors=server["mirrors"])
        until(lambda: len(list(tmp_path.glob("cache/sha256/*"))) == 5)

        cluster.join(first)
        assert delivered(real)["mirror"] > 100 * MB and delivered(real)["ssh"] < 10 * MB

        damaged = kubelet.read_bytes()[:-1] + b"!"
        kubelet.unlink()
        kubelet.write_bytes(damaged)
        cluster.join(second)
    assert re.search("Not using the mirror: kubelet .* another SHA-256", real.operator_log())
    assert first.sh(PROGRAMS).stdout == second.sh(PROGRAMS).stdout
