"""The sandbox's parts that need no cluster."""

import ipaddress
import os
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bke_operator.api.errors import Error
from bke_operator.sandbox import podnet, scaling, settings
from bke_operator.sandbox.local import cgroups
from bke_operator.sandbox.local.processes import Daemon, Process
from bke_operator.sandbox.supply.cache import Cache


def test_an_interrupted_download_is_never_used(tmp_path: Path) -> None:
    def interrupted(folder: Path) -> None:
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Cache(tmp_path).entry("tool", "", interrupted)
    entry = Cache(tmp_path).entry("tool", "", lambda folder: (folder / "whole").touch())

    assert [path.name for path in entry.iterdir()] == ["whole"]


def test_sandboxes_that_start_together_download_once(tmp_path: Path) -> None:
    builds: list[Path] = []
    together = threading.Barrier(8)

    def start(_: int) -> Path:
        together.wait()
        return Cache(tmp_path).entry("tool", "", builds.append)

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(start, range(8))) == {tmp_path / "tool"}
    assert len(builds) == 1


def test_a_reused_process_id_is_not_taken_for_ours(tmp_path: Path) -> None:
    ours = Process.of(os.getpid())
    assert ours
    ours.record(tmp_path / "pid")
    assert Process.recorded(tmp_path / "pid") == ours

    Process(ours.pid, ours.started - 1).record(tmp_path / "pid")
    assert Process.recorded(tmp_path / "pid") is None


def test_a_server_that_dies_is_reported_with_its_last_words(tmp_path: Path) -> None:
    daemon = Daemon("server", tmp_path)
    daemon.start([sys.executable, "-c", "raise SystemExit('port in use')"], os.environ)

    with pytest.raises(Error, match=r"(?s)server stopped unexpectedly.*port in use"):
        daemon.wait_until(lambda: False)


def test_a_block_with_a_port_in_use_is_not_handed_out(monkeypatch: pytest.MonkeyPatch) -> None:
    first = settings.free_port_block()
    monkeypatch.setattr(settings, "PORTS", range(first, first + settings.PORT_BLOCK))

    with socket.create_server(("127.0.0.1", first + 3)), pytest.raises(Error, match="free ports"):
        settings.free_port_block()


@pytest.mark.parametrize(
    "parents", [["cpu", "memory/limited", "unified"], ["user.slice/user-0.slice"]], ids=["v1", "v2"]
)
def test_cgroups_are_found_wherever_runc_put_them(tmp_path: Path, parents: list[str]) -> None:
    for parent in parents:
        for identity in ("bke-sandbox-ours", "bke-sandbox-other"):
            (tmp_path / parent / identity / "host-1").mkdir(parents=True)

    found = cgroups.find("bke-sandbox-ours", tmp_path)

    assert sorted(found) == [tmp_path / parent / "bke-sandbox-ours" for parent in parents]


def test_only_a_real_hosts_node_gets_a_cni_configuration() -> None:
    def node(address: str, annotations: dict[str, str]) -> dict[str, object]:
        status = {"addresses": [{"type": "InternalIP", "address": address}]}
        return {"metadata": {"annotations": annotations}, "status": status}

    assert podnet.host_number(node("192.168.200.103", {})) == 3
    assert podnet.host_number(node("192.168.200.103", {"kwok.x-k8s.io/node": "fake"})) is None
    assert podnet.host_number(node("198.18.0.1", {})) is None
    assert podnet.host_number({"metadata": {}}) is None


def test_scaling_fills_gaps_and_leaves_other_nodes_alone() -> None:
    present = ["node-000001", "node-000003", "node-7", "bke-cluster-n1"]

    assert scaling.plan(present, 3) == ([0, 2], [3])
    assert scaling.plan(present, 0) == ([], [1, 3])
    with pytest.raises(Error, match="choose from 0"):
        scaling.plan(present, scaling.MAX_REPLICAS + 1)


def test_numbered_workers_have_addresses_of_their_own() -> None:
    workers = [*map(scaling.worker, range(5000)), scaling.dry_run_bkenode()]
    addresses = {ipaddress.ip_address(worker["spec"]["ip"]) for worker in workers}

    assert len(addresses) == len(workers)
    assert all(address in scaling.ADDRESSES for address in addresses)
    assert not any(address.packed[3] in (0, 255) for address in addresses)


def test_scaled_workers_take_zones_in_turn_and_have_the_labels_and_size_asked_for():
    spec = scaling.worker(4, scaling.Shape(3, {"disk": "ssd"}, {"cpu": "4"}))["spec"]
    assert [label["value"] for label in spec["labels"]] == ["zone-1", "ssd"]
    assert spec["kwok"] == {"capacity": {"cpu": "4"}}
