"""Adoption and hooks, on real hosts."""

from bke_operator.api import names
from tests.support import until
from tests.support.probing import kubelet_pid
from tests.support.workers import Fleet, deployment, pod_spec, ready_pods


def test_each_hook_runs_once_in_its_place_with_the_nodes_facts(real):
    host = real.fresh_host()
    facts = "$BKE_HOOK $BKE_NODE_NAME $BKE_NODE_IP $BKE_ARCH $(systemctl is-active kubelet)"
    scripts = {
        "note": f'echo "{facts}" >>/run/hooks',
        "gate": "#!/bin/bash\r\n[[ -e /run/open ]] || { seq 100; echo it is shut; exit 3; }\r\n",
        "slow": "[ -e /run/quick ] || sleep 600",
    }
    note, gate, slow = ({"configMap": "hooks", "key": key} for key in scripts)
    hooks = {
        "preJoin": [note, gate],
        "postJoin": [note, slow | {"timeoutSeconds": 1}],
        "preReset": [note],
    }
    with Fleet.of(real, hooks=hooks) as fleet:
        real.apply(fleet.object("ConfigMap", "hooks", data=scripts), fleet.bkenode(host))
        failed = fleet.reach(host.name, "InitFailed", "100 | it is shut | (exit code 3)")
        assert "hooks/gate" in failed["message"]
        host.sh("touch /run/open")
        fleet.reach(host.name, "BootStrapFailed", "stopped after 1 s")
        host.sh("touch /run/quick")
        fleet.reach(host.name, "Ready")
        fleet.delete(host.name)

    assert host.sh("cat /run/hooks").stdout.splitlines() == [
        f"{hook} {host.name} {host.ip} amd64 {kubelet}"
        for hook, kubelet in (
            ("PreJoin", "inactive"),
            ("PostJoin", "active"),
            ("PreReset", "active"),
        )
    ]


def join_by_hand(lab, fleet, host):
    """Leaves a worker as plain `kubeadm join` makes it, with no trace of the operator.

    A join that never gets past its hook supplies the programs.
    """
    fleet.patch_cluster(hooks={"preJoin": [{"configMap": "absent", "key": "script"}]})
    lab.apply(fleet.bkenode(host, deletionPolicy="Retain"))
    fleet.reach(host.name, "InitFailed", "absent")
    fleet.delete(host.name)
    fleet.patch_cluster(hooks=None)
    command = lab.run("kubeadm", "token", "create", "--print-join-command", "--ttl=5m").stdout
    host.sh(f"rm -r /var/lib/bke-operator\n{command}")
    until(lambda: lab.get("node", host.name))
    lab.kubectl("wait", "--for=condition=Ready", f"node/{host.name}", "--timeout=90s")


def test_a_worker_from_plain_kubeadm_is_adopted_without_a_restart_and_only_with_proof(real):
    host, stranger = real.fresh_host(), real.fresh_host()
    with Fleet.of(real) as fleet:
        join_by_hand(real, fleet, host)
        real.apply(deployment(fleet, "web", 1, pod_spec(host.name)))
        [pod] = until(lambda: ready_pods(fleet, "web"), 120)
        pid = kubelet_pid(host)

        real.apply(fleet.bkenode(stranger, adopt=True, hostname=host.name))
        fleet.reach(stranger.name, "InitFailed", "no kubelet with a certificate of this cluster")
        fleet.delete(stranger.name)
        real.apply(fleet.bkenode(host))
        fleet.reach(host.name, "InitFailed", "spec.adopt")
        real.kubectl("label", "node", host.name, "node-role.kubernetes.io/control-plane=")
        fleet.patch(host.name, adopt=True, labels=[{"key": "adopted", "value": "yes"}])
        fleet.reach(host.name, "InitFailed", "[ControlPlane]")
        real.kubectl("label", "node", host.name, "node-role.kubernetes.io/control-plane-")
        fleet.reach(host.name, "Ready")
        assert fleet.node(host.name)["metadata"]["labels"]["adopted"] == "yes"

        fleet.patch(host.name, adopt=None)
        fleet.delete(host.name)  # Retain, since it was adopted
        again = fleet.bkenode(host, adopt=True, deletionPolicy="Reset")
        again["metadata"]["name"] = "renamed"
        real.apply(again)
        fleet.reach("renamed", "Ready")
        assert kubelet_pid(host) == pid
        assert [each["metadata"]["uid"] for each in ready_pods(fleet, "web")] == [
            pod["metadata"]["uid"]
        ]

        fleet.annotate("renamed", f"{names.FORCE_DRAIN}=true")  # its Pod has no other place
        fleet.delete("renamed")
        assert not real.get("node", host.name)
        assert kubelet_pid(host) == 0
        host.sh("test -x /usr/local/bin/kubelet; test ! -e /etc/kubernetes/kubelet.conf")
