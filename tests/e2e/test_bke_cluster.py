"""Real hosts on a cluster as BKE builds one: no bootstrap tokens, no cluster-info, no kubeadm."""

import json
from pathlib import Path

import pytest
import yaml

from tests.support import until
from tests.support.crashing import JOIN, REMOVAL, converges_after_sigkill
from tests.support.hosts import run_pod
from tests.support.probing import Spy, kubelet_pid, snapshot
from tests.support.workers import Fleet, deployment, pod_spec, ready_pods, tokens

pytestmark = pytest.mark.hosts

OLD, NEW = "v1.33.4", "v1.34.3"
SAMPLE = Path(__file__).parents[2] / "samples/newNode.yaml"


@pytest.fixture(scope="module")
def lab(make_lab):
    return make_lab(real_hosts=True, flavor="bke", kubernetes_version=OLD)


def allowed(lab, kubeconfig, *action):
    argv = ("--kubeconfig=/dev/stdin", "auth", "can-i", *action)
    return lab.kubectl(*argv, stdin=kubeconfig, check=False).stdout.strip() == "yes"


def sign_for(lab, duration):
    daemon = lab.cluster.daemon("kube-controller-manager")
    argv = [*daemon.last_command, f"--cluster-signing-duration={duration}"]
    daemon.stop(kill=True)
    lab.sandbox.network.start(daemon, argv)


@pytest.mark.parametrize(
    "step",
    [step if step == "Join" else pytest.param(step, marks=pytest.mark.chaos) for step in JOIN],
)
def test_a_direct_join_and_its_removal_converge_after_sigkill(lab, step):
    with Fleet.of(lab) as fleet:
        converges_after_sigkill(lab, fleet, step, REMOVAL[(JOIN.index(step) + 1) % 4], seed=0)


def test_a_worker_that_bkes_agent_set_up_is_adopted_without_a_restart(lab):
    host, admin = lab.fresh_host(), lab.kubeconfig.read_text()
    with Fleet.of(lab, hooks={"preJoin": [{"configMap": "absent", "key": "script"}]}) as fleet:
        lab.apply(fleet.bkenode(host, deletionPolicy="Retain"))  # only to supply the programs
        fleet.reach(host.name, "InitFailed", "absent")
        fleet.delete(host.name)
        flags = (
            "--kubeconfig=/etc/kubernetes/admin.conf --cgroup-driver=systemd --fail-swap-on=false"
        )
        flags += (
            f" --hostname-override=by-bke --node-ip={host.ip} --eviction-hard=memory.available<1"
        )
        host.write("/etc/kubernetes/admin.conf", admin)
        host.write(
            "/etc/systemd/system/kubelet.service", f"[Service]\nExecStart=/usr/bin/kubelet {flags}"
        )
        host.sh("""
            rm -r /var/lib/bke-operator; mv /usr/local/bin/kubelet /usr/bin
            systemctl daemon-reload; systemctl restart kubelet
        """)
        until(lambda: lab.get("node", "by-bke"))
        pid = kubelet_pid(host)

        lab.apply(fleet.bkenode(host, adopt=True))
        assert fleet.reach(host.name, "Ready")["nodeRef"]["name"] == "by-bke"
        assert kubelet_pid(host) == pid
        fleet.patch(host.name, deletionPolicy="Reset")
        fleet.delete(host.name)
        assert (kubelet_pid(host), lab.get("node", "by-bke")) == (0, None)


def site_scripts(ip):
    def config_map(name, data, **labels):
        metadata = {"name": name, "namespace": "user-system", "labels": labels}
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}

    def config(name, *words):
        scripts = [
            {"scriptName": "note", "order": -n, "params": {"W": w}} for n, w in enumerate(words)
        ]
        return config_map(name, {"config.json": json.dumps({"scripts": scripts})})

    labels = {"bke.preprocess.script": "true", "bke.postprocess.script": "true"}
    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "user-system"}},
        config_map("note", {"note": "echo '${W} ${NODE_IP}' >>/run/site"}, **labels),
        config_map("preprocess-node-batch-mapping", {"mapping.json": json.dumps({ip: "7"})}),
        config("preprocess-config-batch-7", "second", "first"),
        config(f"preprocess-config-node-{ip}", "outranked"),
        config("postprocess-all-config", "after"),
    ]


def test_the_guides_worker_joins_renews_its_certificate_is_upgraded_and_leaves_clean(make_lab):
    lab = make_lab(real_hosts=True, flavor="bke", kubernetes_version=OLD)  # its own, to upgrade
    fleet, host = Fleet(lab, "bke-cluster"), lab.host(1)
    name = yaml.safe_load(SAMPLE.read_text())["metadata"]["name"]
    spy = Spy(host)
    before, hosts = snapshot(host), host.sh("cat /etc/hosts").stdout
    lab.apply(*site_scripts(host.ip))
    fleet.patch_cluster(userSystemScripts=True)
    sign_for(lab, "80s")  # a certificate is dated five minutes back, so it is soon due
    spy.hold("systemctl-start")
    lab.kubectl("apply", "-f", SAMPLE)
    spy.wait_until_held("systemctl-start")
    bootstrap = host.sh("cat /etc/kubernetes/bootstrap-kubelet.conf").stdout
    assert allowed(lab, bootstrap, "create", "csr") and not allowed(lab, bootstrap, "list", "nodes")
    spy.release("systemctl-start")
    node = fleet.reach(name, "Ready")["nodeRef"]["name"]

    def renewals():
        requests = lab.get("csr")
        return [
            r
            for r in requests
            if r["spec"]["username"] == f"system:node:{node}" and r["status"].get("certificate")
        ]

    until(renewals, 120)
    sign_for(lab, "8760h")
    count = len(renewals())
    until(lambda: not allowed(lab, bootstrap, "create", "csr"))
    assert not tokens(lab)
    keys = host.sh(
        "grep -rlE 'PRIVATE KEY|client-key-data' /etc/kubernetes; ls /usr/local/bin", check=False
    )
    assert "/etc/kubernetes" not in keys.stdout and "kubeadm" not in keys.stdout
    proxy = host.sh("cat /etc/kubernetes/kube-proxy.conf").stdout
    assert allowed(lab, proxy, "list", "endpointslices") and not allowed(lab, proxy, "list", "pods")
    assert (
        host.sh("getent hosts master.bocloud.com").stdout.split()[0] == lab.endpoint.split(":")[0]
    )
    assert host.sh("cat /run/site").stdout.splitlines() == [
        f"{w} {host.ip}" for w in ("first", "second", "after")
    ]
    assert fleet.node(name)["status"]["capacity"]["pods"] == "120"  # by the KubeletConfig's command
    run_pod(fleet, "web", pod_spec(node))
    assert (
        "nameserver 10.96.0.10"
        in fleet.kubectl("exec", "web", "--", "cat", "/etc/resolv.conf").stdout
    )
    fleet.kubectl("delete", "pod", "web")

    until(lambda: len(renewals()) > count, 120)  # one that lasts
    lab.upgrade(NEW)
    fleet.configure(kubernetesVersion=NEW)
    until(lambda: fleet.status(name).get("kubeletVersion") == NEW, 180)
    fleet.reach(name, "Ready")
    lab.apply(deployment(fleet, "agent", 1, pod_spec(node), "DaemonSet"))
    until(lambda: ready_pods(fleet, "agent"), 120)

    fleet.delete(name)
    assert {line.split()[0] for line in snapshot(host) ^ before} == {"/etc/hosts"}  # its date
    assert host.sh("cat /etc/hosts").stdout == hosts
    assert not host.sh("pgrep 'containerd|sleep'", check=False).stdout
    until(lambda: not allowed(lab, proxy, "list", "endpointslices"))
    lab.shut_down()


def test_what_keeps_workers_out_is_named_with_a_remedy_that_works(lab):
    with Fleet.of(lab) as fleet:
        fleet.reach_condition("WorkersCanJoin", "Ready")
        lab.kubectl("delete", "rolebinding", "-n", "kube-system", "bke-operator-workload-direct")
        message = fleet.reach_condition("WorkersCanJoin", "Missing")["message"]
        assert "--join-method Direct" in message and "kubeadm init" not in message
        lab.cli("connect", fleet.name, "--join-method=Direct")
