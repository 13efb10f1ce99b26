"""Real hosts on the shared cluster, set up for a while as other clusters are."""

import base64
from dataclasses import replace

from bke_operator.api import names
from bke_operator.sandbox.controlplane import flavors
from bke_operator.sandbox.local.network import GATEWAY
from tests.support import until
from tests.support.hosts import kubelet_configuration, run_pod
from tests.support.workers import Fleet, pod_spec


def test_a_host_without_the_modules_for_ipvs_is_refused_and_another_gets_them(real):
    settings = replace(real.sandbox.settings, flavor="kubespray", real_hosts=False)
    (config_map,) = flavors.kube_proxy(real.endpoint, settings)
    data = config_map["data"]
    data["kubeconfig.conf"] = data["kubeconfig.conf"].replace("127.0.0.1", GATEWAY)
    host = real.fresh_host()
    host.write("/etc/sandbox-missing-modules", "ip_vs_sh\n")
    real.apply(config_map)
    try:
        with Fleet.of(real, hostAliases=[{"ip": "10.1.2.3", "hostnames": ["a.test"]}]) as fleet:
            real.apply(fleet.bkenode(host))
            fleet.reach(host.name, "InitFailed", "the kernel lacks ip_vs_sh")
            host.sh("rm /etc/sandbox-missing-modules")
            fleet.annotate(host.name, f"{names.RETRY}=")
            fleet.reach(host.name, "Ready")
            assert "ip_vs_sh " in host.sh("cat /run/sandbox/modules").stdout
            assert "ip_vs_sh" in host.sh("cat /etc/modules-load.d/*").stdout.split()
            assert host.sh("getent hosts a.test").stdout.split()[0] == "10.1.2.3"
    finally:
        real.kubectl("delete", "configmap", "kube-proxy", "-n", "kube-system")


def test_an_operator_that_starts_beside_a_dead_master_finds_another_in_the_status(real, cluster):
    until(lambda: cluster.reach_cluster("Ready").get("apiServers") == [real.endpoint])
    secret = real.get("secret", names.kubeconfig_secret(cluster.name), cluster.name)
    text = base64.b64decode(secret["data"]["value"]).decode().replace(":6443", ":1")
    real.apply(cluster.object("Secret", secret["metadata"]["name"], stringData={"value": text}))
    real.restart_operator()
    cluster.join(real.fresh_host())


def test_a_worker_joins_a_hosted_control_plane_as_kamaji_leaves_it(real):
    """It has no Nodes, its kubelets choose their own resolver, and one balancer is its endpoint."""
    host = real.fresh_host()
    with kubelet_configuration(real, resolvConf=None), Fleet.of(real) as fleet:
        assert not real.kubectl("get", "nodes", "-l", names.CONTROL_PLANE_LABELS[0]).stdout
        fleet.join(host)
        run_pod(fleet, "app", pod_spec(host.name))
        assert not host.sh("ls /etc/bke-operator", check=False).stdout
