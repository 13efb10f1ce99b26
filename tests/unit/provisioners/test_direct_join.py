"""Which way workers join, and what a KubeletConfig makes of a kubelet."""

from dataclasses import replace

import pytest

from bke_operator.api.base import Key
from bke_operator.api.errors import Failure
from bke_operator.api.target import ApiProxy
from bke_operator.provisioners.kubelet_template import Template
from bke_operator.provisioners.ssh.settings.direct import flags_file
from bke_operator.workload import joining
from bke_operator.workload.cluster_info import KubeProxy
from tests.support.observing import INFO, bkecluster

BROKEN = replace(INFO, missing=("No cluster-info.",))
BY_BKE = replace(BROKEN, built_by_bke=True)


@pytest.mark.parametrize(
    ("info", "method", "direct", "obstacle"),
    [
        (INFO, "Auto", False, ""),
        (replace(INFO, allows_direct=True), "Auto", False, ""),
        (INFO, "Direct", True, "not set up"),
        (BROKEN, "Auto", False, "No cluster-info. Or, to do without kubeadm"),
        (replace(BROKEN, allows_direct=True), "Auto", True, ""),
        (BY_BKE, "Auto", True, "not set up"),
        (BY_BKE, "Kubeadm", False, "kubeadm cannot join it"),
    ],
)
def test_kubeadm_is_used_where_the_cluster_allows_it(info, method, direct, obstacle):
    spec = bkecluster(joinMethod=method).spec
    said = " ".join(joining.obstacles(info, spec))
    assert joining.target_of(info, spec).direct is direct
    assert obstacle in said if obstacle else not said


def template(raw="", command="", **unit):
    service = {"service": {"execStart": command}, **unit}
    spec = {"kubeletConfig": {"kubelet.conf": {"raw": raw}}, "kubeletService": service}
    return Template.of(Key("ns", "k"), {"spec": spec})


def test_blanks_are_filled_once_and_our_own_flags_are_left_out():
    given = template(
        "a: ${hostIP}\r\nb: ${EXPR|nproc | tr a b|END}\r\nc: ${unknown}\r\nd: ${own}",
        "kubelet --kubeconfig=/a \\\n --v 2 --max_pods=${own} --exit-on-lock $MORE",
        variables={"own": 7},
    )
    assert given.commands == ["nproc | tr a b"]
    config, flags = given.filled({"hostIP": "10.0.0.5"}, {"nproc | tr a b": "${hostIP}"})
    assert config == {"a": "10.0.0.5", "b": "${hostIP}", "c": "${unknown}", "d": 7}
    assert flags == {"v": "2", "max-pods": "7", "exit-on-lock": "true"}


@pytest.mark.parametrize(
    "raw", ["a: [", "just text", "a: &a [1]\nb: *a", 7, "#" * 70000], ids=range(5)
)
def test_a_template_that_cannot_be_used_is_named(raw):
    with pytest.raises(Failure, match="KubeletConfig ns/k"):
        template(raw).filled({}, {})


@pytest.mark.parametrize("value", ["a b", 'a"', "$HOME", "a\nb"])
def test_a_flag_that_would_not_stay_one_word_is_refused(value):
    with pytest.raises(Failure, match="flag 'v'"):
        flags_file({"v": value})


ONE, TWO = ("10.0.0.1:6443",), ("10.0.0.1:6443", "10.0.0.2:6443")
KUBEKEY, BALANCER = f"{joining.KUBEKEY_NAME}:6443", "lb.example:6443"


@pytest.mark.parametrize(
    ("endpoint", "servers", "kube_proxy", "spec", "reached_as"),
    [
        (ONE[0], ONE, ONE[0], {}, None),
        (BALANCER, TWO, BALANCER, {}, None),
        (ONE[0], TWO, ONE[0], {}, "kubernetes:6443"),
        (ONE[0], ONE, "localhost:6443", {}, "localhost:6443"),
        (KUBEKEY, TWO, KUBEKEY, {}, KUBEKEY),
        (KUBEKEY, TWO, KUBEKEY, {"10.0.0.9": joining.KUBEKEY_NAME}, None),
        (BALANCER, TWO, BALANCER, {"127.0.0.1": "lb.example"}, BALANCER),
    ],
)
def test_a_worker_gets_a_proxy_only_where_it_needs_one(
    endpoint, servers, kube_proxy, spec, reached_as
):
    info = replace(INFO, endpoint=endpoint, servers=servers, kube_proxy=KubeProxy(kube_proxy))
    aliases = [{"ip": ip, "hostnames": [name]} for ip, name in spec.items()]
    proxy = joining.api_proxy(info, bkecluster(hostAliases=aliases).spec)
    assert proxy == (reached_as and ApiProxy("127.0.0.1:6443", reached_as))
