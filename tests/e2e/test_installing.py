"""Files on their way to real hosts: each source, and what a failure leaves behind."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from bke_operator.artifacts import Component
from bke_operator.artifacts.bundle import add_file, read_index
from tests.support import Lab, Machine, until
from tests.support.hosts import contents, kubelet_configuration, run_pod, serving
from tests.support.sources import use
from tests.support.workers import Fleet, pod_spec, tokens

ARCHIVE_VARIABLE = "BKE_TEST_CONTAINERD"
CONFIG = "/etc/containerd"

# Notes the token and the bytes received so far, and fails the first join as an expired token would.
FLAKY_KUBEADM = """
cat >/usr/local/sbin/kubeadm <<'END'
#!/bin/sh
[ "$1" = join ] || exec /usr/local/bin/kubeadm "$@"
token=$(grep -oE '[a-z0-9]{6}[.][a-z0-9]{16}' /run/bke-operator-discovery.yaml)
echo "$token $(cat /sys/class/net/eth0/statistics/rx_bytes)" >>/root/joins
[ "$(wc -l </root/joins)" = 1 ] || { rm "$0"; exec /usr/local/bin/kubeadm "$@"; }
echo the token has expired; exit 1
END
chmod +x /usr/local/sbin/kubeadm
"""


def use_image_repo(fleet: Fleet, registry: dict) -> None:
    """By a name that no host can resolve, as is usual with BKE."""
    access = {"username": "robot", "password": "secret", "ca.crt": registry["ca"]}
    fleet.lab.apply(fleet.secret("repo", access))
    url, ref = urlsplit(registry["url"]), {"name": "repo"}
    place = {"domain": "repo.example", "ip": url.hostname, "port": url.port, "prefix": "kubernetes"}
    fleet.configure(imageRepo=place | {"authSecretRef": ref, "tlsSecretRef": ref})


def failure(fleet: Fleet, host: Machine, saying: str) -> str:
    return fleet.reach(host.name, "InitFailed", saying)["lastFailure"]["reason"]


def test_a_mirrors_error_page_never_reaches_the_host_nor_stays_in_the_cache(
    real: Lab, cluster: Fleet, files: Path
) -> None:
    host = real.fresh_host()
    before = contents(host)
    kubelet = next(files / e.file for e in read_index(files) if e.component is Component.KUBELET)
    with serving(real, "mirror", "--bundle", files) as server:
        use(cluster, server, "Official", mirrors=server["mirrors"])
        kubelet.unlink()
        kubelet.write_text("<html>Please log in to the guest network</html>")
        real.apply(cluster.bkenode(host))
        assert failure(cluster, host, "kubelet") == "ArtifactCorrupt"
        assert contents(host) == before

        kubelet.unlink()
        kubelet.symlink_to(real.bundle / kubelet.name)
        cluster.reach(host.name, "Ready")

        # An old worker that is off holds nothing up; and httpRepo needs digests.
        host.power_off()
        second = real.fresh_host()
        use(cluster, server, "HttpRepo")
        real.apply(cluster.bkenode(second))
        assert failure(cluster, second, "spec.artifacts") == "ArtifactUnverified"
        use(cluster, server, "HttpRepo", sha256=server["sha256"])
        cluster.reach(second.name, "Ready")


def test_a_second_attempt_has_a_new_token_and_sends_no_file_again(real: Lab) -> None:
    """Besides, its cluster is set up for hosts unlike this one, and has an imageRepo."""
    host = real.fresh_host()
    elsewhere = {"cgroupDriver": "cgroupfs", "resolvConf": "/run/systemd/resolve/resolv.conf"}
    elsewhere["authentication"] = {"x509": {"clientCAFile": "/etc/kubernetes/ssl/ca.crt"}}
    with (
        kubelet_configuration(real, **elsewhere),
        Fleet.of(real) as fleet,
        serving(real, "registry", "--login=robot:secret") as registry,
    ):
        use_image_repo(fleet, registry)
        real.apply(fleet.object("ConfigMap", "hooks", data={"flaky": FLAKY_KUBEADM}))
        fleet.patch_cluster(hooks={"preJoin": [{"configMap": "hooks", "key": "flaky"}]})
        fleet.configure(containerRuntime={"param": {"cgroupDriver": "systemd"}})
        fleet.join(host)

        first, second = map(str.split, host.sh("cat /root/joins").stdout.splitlines())
        assert first[0] != second[0] and not any(first[0][:6] in name for name in tokens(real))
        assert int(first[1]) > 50 << 20 and int(second[1]) - int(first[1]) < 1 << 20
        said = real.operator_log() + host.sh("journalctl -q").stdout
        assert not any(token.partition(".")[2] in said for token in (first[0], second[0]))

        assert not host.sh("find /usr/local /opt /var/lib/bke-operator -name '*stage'").stdout
        run_pod(fleet, "app", pod_spec(host.name))
        host.sh("grep -q 'SystemdCgroup = false' /etc/containerd/config.toml")
        assert "/kubernetes/pause:" in host.sh("ctr -n k8s.io images list -q").stdout
        assert "Using cgroupfs" in str(fleet.status(host.name)["warnings"])
        fleet.kubectl("logs", "app")  # for which its kubelet needs the CA, at Kubespray's path


def test_the_pause_image_is_pulled_before_the_join_or_the_registrys_answer_is_told(
    real: Lab, cluster: Fleet
) -> None:
    host = real.fresh_host()
    with serving(real, "registry", "--login=robot:secret", "--tag=3.9") as registry:
        use_image_repo(cluster, registry)
        real.apply(cluster.bkenode(host))
        status = cluster.reach(host.name, "InitFailed", "[PauseImage]")
        assert re.search(r"/kubernetes/pause:3\.10.*(NotFound|404)", status["message"])
        assert status["lastFailure"]["step"] == "PullPauseImage"
        assert "cm9ib3Q6c2VjcmV0" not in status["message"] + real.operator_log()  # the login
        assert not real.get("node", host.name)

        image = f"repo.example:{urlsplit(registry['url']).port}/kubernetes/pause:3.9"
        cluster.patch_cluster(containerd={"cri": {"sandbox_image": image}})
        cluster.reach(host.name, "Ready")
    assert "pinned=pinned" in host.sh(f"ctr -n k8s.io images list name=={image}").stdout
    host.sh("test ! -e /run/bke-operator-hosts")
    run_pod(cluster, "app", pod_spec(host.name))  # with the registry gone


@pytest.mark.parametrize(
    ("mounting", "saying"),
    [
        ("mount -t tmpfs -o size=4k none /var/lib; echo >/var/lib/full", "Cannot mark the host"),
        ("mount -t tmpfs -o size=64k none /var/lib", "Cannot upload"),
        ("mount -t tmpfs -o size=8m none /usr/local/bin", "No space left"),
        ("mount -t tmpfs -o size=8m none /opt", "No space left"),
        (
            f"mkdir {CONFIG}; mount -t tmpfs -o size=4k none {CONFIG}; echo >{CONFIG}/full",
            "Cannot install",
        ),
    ],
    ids=["marking", "uploading-an-image", "uploading", "unpacking", "installing"],
)
def test_a_full_disk_leaves_nothing_half_installed(
    real: Lab, cluster: Fleet, mounting: str, saying: str
) -> None:
    host = real.fresh_host()
    host.sh(f"echo net.ipv4.ip_forward=0 >>/etc/sysctl.conf; {mounting}")
    before = contents(host)
    real.apply(cluster.bkenode(host, ignorePreflight=["Disk"]))
    assert failure(cluster, host, saying) == "InstallFailed"

    def is_as_before() -> bool:  # between two attempts
        assert not set(contents(host)) ^ set(before)
        return True

    until(is_as_before, timeout=120)


@pytest.mark.skipif(
    ARCHIVE_VARIABLE not in os.environ,
    reason=f"set {ARCHIVE_VARIABLE} to a file such as containerd-2.1.1-linux-amd64.tar.gz",
)
def test_another_containerd_runs_a_pod_from_a_mirror_and_is_removed(
    real: Lab, cluster: Fleet, files: Path
) -> None:
    archive = Path(os.environ[ARCHIVE_VARIABLE])
    version = re.search(r"\d+\.\d+\.\d+", archive.name)[0]
    add_file(files, archive, Component.CONTAINERD, f"v{version}", "amd64")
    host = real.fresh_host()
    before = contents(host)
    with (
        serving(real, "mirror", "--bundle", files) as server,
        serving(real, "registry", "--login=robot:secret") as registry,
    ):
        use(cluster, server, "Official", mirrors=server["mirrors"])
        real.apply(cluster.secret("robot", {"username": "robot", "password": "secret"}))
        mirror = {"host": "registry.example", "mirrors": [registry["url"]], "ca": registry["ca"]}
        cluster.patch_cluster(registries=[mirror | {"credentialsSecretRef": {"name": "robot"}}])
        cluster.join(host)
        assert version in cluster.node(host.name)["status"]["nodeInfo"]["containerRuntimeVersion"]

        spec = pod_spec(host.name)
        preloaded = spec["containers"][0]
        spec["containers"].append(preloaded | {"name": "pulled", "image": "registry.example/app:1"})
        run_pod(cluster, "app", spec)
    cluster.kubectl("delete", "pod", "app")
    cluster.delete(host.name)
    assert not set(contents(host)) ^ set(before)
