"""Used and hardened hosts, on which a Node would be Ready and no Pod would work."""

import re

from tests.support.hosts import check, contents, run_pod
from tests.support.workers import pod_spec

DROP_IN = "/etc/systemd/system/kubelet.service.d/10-kubeadm.conf"
LEFT_OVER = "[Service]\nExecStart=\nExecStart=/usr/bin/kubelet"
REJECTING = "iptables -A INPUT -p tcp --dport 22 -j ACCEPT; iptables -A INPUT -i lo -j ACCEPT\n"
REJECTING += (
    "iptables -A INPUT -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT\n"
    "iptables -A INPUT -j REJECT"
)
# What makes the fault, what undoes it, and the finding: its check, whether it blocks, its words.
CASES = [
    ("mv /etc/resolv.conf /run", "mv /run/resolv.conf /etc", "Resolver", True, "/etc/resolv.conf"),
    (
        "cp /etc/resolv.conf /run; echo nameserver 127.0.0.1 >/etc/resolv.conf",
        "mv /run/resolv.conf /etc",
        *("Resolver", False, "no name server that a Pod can reach"),
    ),
    (
        "mkdir -p /data/c; ln -s /data/c /var/lib/containerd",
        "rm /var/lib/containerd",
        *("Snapshotter", True, "/var/lib/containerd is on overlay"),
    ),
    (
        "echo 'none /var/lib/kubelet tmpfs nofail 0 0' >>/etc/fstab",
        "sed -i /nofail/d /etc/fstab",
        *("Mounts", False, "/var/lib/kubelet"),
    ),
    (
        f"echo '{LEFT_OVER}' | install -D /dev/stdin {DROP_IN}",
        f"rm {DROP_IN}",
        *("Units", True, DROP_IN),
    ),
    (
        "install -D /dev/null /etc/cni/net.d/05-old.conflist",
        "rm -r /etc/cni",
        *("PodNetwork", False, "05-old.conflist"),
    ),
    (
        "ip route add 10.244.9.0/24 dev eth0",
        "ip route del 10.244.9.0/24",
        *("PodNetwork", False, "inside the podSubnet"),
    ),
    (REJECTING, "iptables -F INPUT", "Firewall", False, "port 10250"),
    ("iptables -P FORWARD DROP", "iptables -P FORWARD ACCEPT", "Forwarding", False, "FORWARD"),
    ("mount -o bind,ro /usr /usr", "umount -l /usr", "Folders", True, "/usr/local/bin cannot be"),
    ("mount -o bind,noexec /opt /opt", "umount /opt", "Folders", True, "/opt/cni/bin is mounted"),
]


def test_check_reports_each_fault_and_changes_nothing(real, cluster):
    host = real.fresh_host()
    manifest = cluster.bkenode(host)
    assert check(real, manifest)["objects"][host.name]["findings"] == []
    for make, undo, name, blocks, words in CASES:
        host.sh(make)
        before = contents(host)
        [finding] = check(real, manifest)["objects"][host.name]["findings"]
        assert (finding["check"], finding["blocks"]) == (name, blocks), finding
        assert words in finding["message"]
        assert contents(host) == before
        host.sh(undo)

    putty = cluster.secret("putty", {"ssh-privatekey": "PuTTY-User-Key-File-3: ssh-ed25519\r\n"})
    manifest = cluster.bkenode(host, password=None, credentialsSecretRef={"name": "putty"})
    [finding] = check(real, putty, manifest)["objects"][host.name]["findings"]
    assert "PuTTY's format" in finding["message"] and "puttygen" in finding["message"]


def test_a_runtime_that_starts_no_container_fails_the_join_in_its_own_words(real, cluster):
    host = real.fresh_host()
    host.write(
        "/usr/local/sbin/guarded", '#!/bin/sh\n[ -e /run/allow ] && exec runc "$@"\nexit 1\n', 0o755
    )
    runtime = {"runtimes": {"runc": {"options": {"BinaryName": "/usr/local/sbin/guarded"}}}}
    cluster.patch_cluster(containerd={"cri": {"containerd": runtime}})
    real.apply(cluster.bkenode(host))
    status = cluster.reach(host.name, "BootStrapFailed", "no Pod would run")
    assert status["lastFailure"]["step"] == "TrySandbox" and "guarded" in status["message"]
    host.sh("touch /run/allow")
    cluster.reach(host.name, "Ready")
    assert "trial" not in host.sh("ctr -n k8s.io containers list -q").stdout


def test_both_services_wait_for_a_data_folder_that_is_mounted_late(real, cluster):
    host = real.fresh_host()
    host.write(
        "/etc/systemd/system/disk.service",
        "[Unit]\nDefaultDependencies=no\n[Service]\nType=oneshot\nRemainAfterExit=yes\n"
        "ExecStart=/bin/sh /disk.sh\n",
    )
    host.write("/disk.sh", "")
    host.sh("""
        mkdir /var/disk /var/lib/containerd
        options=bind,nofail,x-systemd.requires=disk.service
        echo "/var/disk /var/lib/containerd none $options" >>/etc/fstab
        systemctl daemon-reload; systemctl start var-lib-containerd.mount
    """)
    cluster.join(host)
    # The disk comes only after the other services, and notes how ours stand by then.
    late = "until systemctl -q is-active ssh; do sleep 0.1; done"
    early = "{ pgrep -x 'containerd|kubelet'; ls /var/lib/containerd; } >/early"
    host.write("/disk.sh", f"{late}; {early}; systemctl list-jobs >/jobs")
    host.sh("sync")
    host.reboot()
    assert not host.sh("cat /early").stdout
    jobs = host.sh("cat /jobs").stdout
    assert re.search(r"containerd.service +start +waiting", jobs), jobs
    assert re.search(r"kubelet.service +start +waiting", jobs), jobs
    run_pod(cluster, "web", pod_spec(host.name))
