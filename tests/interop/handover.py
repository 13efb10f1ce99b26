"""The simulator and the real KWOK in one cluster.

Only `scripts/test-interop.sh` runs this: it provides `kwok`, and its Stages in `$KWOK_WORKDIR`.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bke_operator.api import names
from tests.support import Lab, until
from tests.support.fakes import container, pod, stage
from tests.support.rehearsal import Rehearsal

LEASE_SECONDS = 8


@contextmanager
def kwok(lab: Lab, workdir: Path) -> Iterator[None]:
    """It reads its Stages from the cluster, and so through our CRD."""
    flags = (
        f"--kubeconfig={lab.kubeconfig}",
        "--enable-crds=Stage",
        f"--manage-nodes-with-annotation-selector={names.KWOK_NODE}=fake",
        f"--node-lease-duration-seconds={LEASE_SECONDS}",
    )
    with lab.popen("kwok", *flags, env={"KWOK_WORKDIR": str(workdir)}) as process:
        try:
            yield
            assert process.poll() is None
        finally:
            process.kill()


def test_each_leaves_the_others_node_alone_and_takes_it_over_when_the_other_stops(
    make_lab, tmp_path
):
    lab = make_lab(operator=False)
    lab.start_simulator([f"--lease-seconds={LEASE_SECONDS}"])
    lab.kubectl("apply", "-f", Path(os.environ["KWOK_WORKDIR"], "kwok.yaml"))

    with Rehearsal.on(lab) as play:
        node = play.add_node()

        def ours() -> bool:
            return play.lease(node)["spec"]["holderIdentity"] == names.SIMULATOR

        def stays(held_by_us: bool) -> None:
            renewals = set()
            until(lambda: renewals.add(play.lease(node)["spec"]["renewTime"]) or len(renewals) > 5)
            assert ours() is held_by_us

        def run(name: str) -> dict:
            play.create(pod(name, node, container(cpu="1")))
            return play.wait_for("pod", name, "Running")["status"]

        with kwok(lab, tmp_path):
            stays(held_by_us=True)
            assert names.SIMULATOR in run("first")["containerStatuses"][0]["containerID"]

            lab.stop_simulator()
            until(lambda: not ours())
            lab.start_simulator([f"--lease-seconds={LEASE_SECONDS}"])
            stays(held_by_us=False)
            by_kwok = run("second")
            assert "containerID" not in by_kwok["containerStatuses"][0]

            play.create(stage("templated", status="message: {{ .metadata.name }} was here"))
            play.wait_for("stage", "templated", Simulated="False")
            play.kubectl("label", "pod", "first", "stage=templated")
            until(lambda: play.get("pod", "first")["status"].get("message") == "first was here")

        until(ours)
        until(lambda: play.settled("second"))
        resized = play.resize("second", cpu="2")["status"]
        assert resized["containerStatuses"][0]["allocatedResources"] == {"cpu": "2"}
        assert resized["podIP"] == by_kwok["podIP"]
