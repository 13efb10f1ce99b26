"""Which versions a patch installs."""

import random
import shutil
import subprocess
from dataclasses import replace

import pytest

from bke_operator.api.errors import Failure
from bke_operator.api.packing import pack
from bke_operator.api.rollout import BKERollout, PatchSettings, RolloutRecord
from bke_operator.provisioners.packages import Order, Patch, Survey
from bke_operator.provisioners.ssh.packages import parse


def survey(installed, **offered):
    waiting = tuple(Patch(n, installed[n], v, n == "ssl") for n, v in sorted(offered.items()))
    return Survey(waiting, installed, "debian 12 amd64")


CANARY = survey({"ssl": "1.0-1", "vim": "2"}, ssl="1.0-2")
ORDER = Order(versions={CANARY.system: Order().settled(CANARY, "canary")})


def got(order, host):
    return list(map(str, order.patches(host)))


def test_a_later_worker_gets_the_first_ones_versions_and_settles_what_only_it_has():
    later = survey({"ssl": "1.0-1", "vim": "1", "ceph": "1"}, ssl="1.0-3", vim="3", ceph="2")
    assert got(ORDER, later) == ["ceph 1 -> 2", "ssl 1.0-1 -> 1.0-2", "vim 1 -> 2"]
    assert got(replace(ORDER, like="r"), later) == ["ssl 1.0-1 -> 1.0-2", "vim 1 -> 2"]
    assert ORDER.settled(later, "b").got == {"ssl": "1.0-2", "ceph": "2"}


def test_nothing_is_downgraded_and_a_stale_mirror_is_no_excuse():
    assert got(ORDER, survey({"ssl": "1.0-10"})) == []
    assert got(ORDER, survey({"ssl": "1.0-1"})) == ["ssl 1.0-1 -> 1.0-2"]
    assert got(ORDER, replace(survey({"ssl": "1.0-1"}), held_back=("ssl",))) == []


def test_a_hold_on_the_first_worker_holds_no_other_back():
    held = replace(survey({"ssl": "2", "vim": "1"}, vim="2"), held_back=("ssl",))
    order = Order(versions={held.system: Order().settled(held, "canary")})
    assert got(order, survey({"ssl": "2"}, ssl="3")) == ["ssl 2 -> 3"]


def test_a_repeat_can_be_narrowed_to_security():
    host = survey({"ssl": "1", "vim": "1"}, ssl="2", vim="2")
    versions = {host.system: Order().settled(host, "canary")}
    assert got(Order(security=True, like="r", versions=versions), host) == ["ssl 1 -> 2"]


def test_only_the_first_workers_own_retry_chooses_anew():
    mended = survey({"ssl": "1.0-1"}, ssl="1.0-3")
    assert got(ORDER.afresh_for("canary"), mended) == ["ssl 1.0-1 -> 1.0-3"]
    shared = Order(versions={CANARY.system: ORDER.settled(CANARY, "b")})
    assert got(shared.afresh_for("canary"), mended) == ["ssl 1.0-1 -> 1.0-2"]


def test_a_repeat_on_another_system_is_refused():
    with pytest.raises(Failure, match="no host with rocky 9"):
        replace(ORDER, like="r").patches(Survey(system="rocky 9 amd64"))


def test_no_record_and_no_host_puts_a_command_into_a_version():
    forged = pack({"by": ["a"], "got": {"ssl": "2;reboot"}, "had": {}})
    metadata = {
        "annotations": {"bke.bocloud.com/record": str(RolloutRecord(versions={"s": forged}))}
    }
    rollout = BKERollout(metadata=metadata, spec={"operation": "Patch", "workers": {"all": True}})
    with pytest.raises(Failure, match="damaged"):
        Order.of(PatchSettings(), "Never", None, rollout)
    assert parse("Inst ssl [1] (2;reboot x)\ninstalled a $(id)") == Survey()


@pytest.mark.skipif(not shutil.which("dpkg"), reason="needs dpkg")
def test_versions_are_ordered_as_dpkg_orders_them():
    dice, parts = random.Random(0), ["1", "2", "10", "01", ".", "~", "+", "a", "-1", "rc"]

    def version():
        return (
            dice.choice(["", "", "1:"]) + "1" + "".join(dice.choices(parts, k=dice.randint(0, 3)))
        )

    for one, other in ((version(), version()) for _ in range(200)):
        is_older = not subprocess.run(["dpkg", "--compare-versions", one, "lt", other]).returncode
        assert Survey(installed={"p": one}).is_older("p", other) is is_older, (one, other)
