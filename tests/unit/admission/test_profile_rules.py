"""What a BKEHostProfile may not say."""

import pytest

from bke_operator.admission.reading import read_profile
from bke_operator.api import names


def problems(**spec):
    obj = {"metadata": {"name": "p", "labels": {names.CLUSTER_LABEL: "c"}}, "spec": spec}
    return "\n".join(map(str, read_profile(obj)[1]))


def file(path="/etc/x", **more):
    return {"files": [{"path": path, "content": "", **more}]}


def nested(levels):
    return {"logging": nested(levels - 1)} if levels else 1


def test_an_ordinary_profile_passes():
    assert not problems(
        sysctls={"vm.max_map_count": 262144, "net.ipv4.conf.eth0/7.rp_filter": "2"},
        kernelModules=["nvme-tcp"],
        packages=["g++", "python3.11"],
        kubeletConfig={"maxPods": 30},
        containerd={"cri": {"enable_cdi": True}},
        **file("/var/lib/kubelet/config.json", mode="600", restart=["getty@tty1.service"]),
    )


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        (file("/var/lib/bke-operator/journal"), "is the operator's or the kubelet's"),
        (file("/etc/kubernetes/kubelet.conf"), "is the operator's or the kubelet's"),
        (file("/var/lib/kubelet/pki/kubelet.key"), "is the operator's or the kubelet's"),
        (file("/etc/x/../kubernetes/kubelet.conf"), "is not a plain path"),
        (file("/etc//kubernetes/kubelet.conf"), "is not a plain path"),
        (file("etc/x"), "is not a plain path"),
        (file(mode="rw-r--r--"), "is not a mode"),
        (file(restart=["a; reboot"]), "is not a name"),
        (file(secretKeyRef={"name": "s", "key": "k"}), "or more than one"),
        ({"files": file()["files"] * 2}, "is given 2 times"),
        (file(absent=True), "or more than one"),
        (file(owner="a b"), "is not a name"),
        (file(validate="visudo -c"), "does not name the file"),
        (file(content="{{ lookup('env') }}", template=True), "uses a Call"),
        ({"packages": ["a=1", "a=2"]}, "is given 2 times"),
        ({"packages": ["a=1;b"]}, "is not a name"),
        ({"packages": ["a"], "absentPackages": ["a"]}, "is given 2 times"),
        ({"absentPackages": ["runc"]}, "installs runc itself"),
        ({"users": [{"name": "-o"}]}, "is not a name"),
        ({"users": [{"name": "a", "groups": ["sudo,adm"]}]}, "is not a name"),
        ({"users": [{"name": "a", "sshKeys": ["-----BEGIN KEY-----"]}]}, "not one public key"),
        ({"services": [{"name": "kubelet.service", "state": "Masked"}]}, "runs kubelet itself"),
        ({"packages": ["vim-"]}, "is not a name"),
        ({"packages": ["--purge"]}, "is not a name"),
        ({"packages": ["containerd"]}, "installs containerd itself"),
        ({"sysctls": {"net.ipv4.ip_forward": 0}}, "Kubernetes needs this to be 1"),
        ({"sysctls": {"vm.a": "1\nvm.b = 2"}}, "is not a value"),
        ({"sysctls": {"vm/../../etc": "1"}}, "is not a name"),
        ({"kubeletConfig": {"maxpods": 3}}, "write maxPods"),
        ({"kubeletConfig": {"cgroupDriver": "cgroupfs"}}, "the operator sets this one"),
        ({"kubeletConfig": nested(40)}, "nested too deeply"),
        ({"containerd": {"root": "/data"}}, "the operator sets this one"),
        ({"scripts": [{"name": "a", "check": " ", "apply": "x"}]}, "is not a script"),
    ],
)
def test_what_cannot_work_or_would_do_harm_is_named(spec, said):
    assert said in problems(**spec)
