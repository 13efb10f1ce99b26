"""Addresses, a pool's rules, and which hosts it takes and gives up."""

from datetime import UTC, datetime
from ipaddress import IPv4Address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bke_operator.admission.reading import read_pool
from bke_operator.api import addresses, names
from bke_operator.api.node import BKENode
from bke_operator.api.pool import BKENodePool, PoolRecord
from bke_operator.api.states import Provisioning
from bke_operator.controllers.pool.choice import (
    Member,
    PoolObservation,
    add_now,
    after_retry,
    choose,
    first_to_go,
)
from bke_operator.controllers.pool.status import derive

A, B, C, D = HOSTS = [f"10.0.0.{n}" for n in (1, 2, 3, 4)]
SEEDED = settings(derandomize=True, max_examples=300, deadline=None)


def manifest(record=None, **spec):
    metadata = {"name": "p", "namespace": "n", "labels": {names.CLUSTER_LABEL: "c"}}
    metadata["annotations"] = {names.NODE_RECORD: str(record or PoolRecord())}
    return {"metadata": metadata, "spec": {"addresses": HOSTS, **spec}}


def member(ip, failure="", registered=None, deleting=False, tries=1, **spec):
    status = {"state": "InitFailed", "retryCount": tries} if failure else {"state": "Ready"}
    status |= {"lastFailure": {"during": "Initializing", "reason": failure}} if failure else {}
    metadata = {"name": ip, "deletionTimestamp": "then" if deleting else None}
    node = {"metadata": metadata, "spec": {"ip": ip, "hostname": ip, **spec}, "status": status}
    registered = not failure if registered is None else registered
    return Member(BKENode.model_validate(node), registered, not failure)


def chosen(*members, record=None, inputs="same", **spec):
    pool = BKENodePool.model_validate(manifest(record, **spec))
    return choose(PoolObservation(pool, members, {each.ip for each in members}, inputs))


@pytest.mark.parametrize(
    "entry",
    ["10.0.0.1-10.0.0.2", " 10.0.0.1 - 10.0.0.2 ", "10.0.0.1-2", "10.0.0.1\u20132", "10.0.0.0/30"],
)
def test_a_range_may_be_typed_in_several_ways(entry):
    assert addresses.expand((entry, A)) == (A, B)


@SEEDED
@given(st.sets(st.integers(0x0A0000F0, 0x0A000110)))
def test_ranges_give_back_the_addresses_that_they_were_made_of(numbers):
    hosts = tuple(str(IPv4Address(number)) for number in sorted(numbers))
    assert addresses.expand(tuple(addresses.as_ranges(hosts))) == hosts


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"addresses": ["10.0.0.5/24"]}, "write 10.0.0.5 or 10.0.0.0/24"),
        ({"addresses": ["10.0.0.01"]}, "leading zero"),
        ({"addresses": ["0.0.0.0/0"]}, "give at most 10,000"),
        ({"addresses": ["10.0.0.0/19", "10.1.0.0/19"]}, "hold 16,380 addresses"),
        ({"addresses": ["127.0.0.1-127.0.0.9"]}, "not a host's unicast address"),
        ({"addresses": ["fd00::1"]}, "is not an IPv4 address or range"),
        ({"autoscaling": {"min": 3, "max": 2}}, "spec.autoscaling.min: is above max"),
        ({"autoscaling": {"max": 5}}, "5 is more than the pool's 4 addresses"),
        ({"template": {"hostname": "x"}}, "spec.template.hostname: cannot be shared"),
        ({"template": {"sshAddress": "192.0.2.9"}}, "spec.template.sshAddress: cannot be shared"),
        ({"template": {"port": "0"}}, "spec.template.port: '0' is not a port"),
        ({"template": {"role": ["master"]}}, "spec.template.role: only workers"),
        ({"power": {"switchOff": {"url": "https://pdu/off"}}}, "is the same for every host"),
        ({"power": {"switchOn": {"url": "https://u:pw@{ip}/"}}}, "holds a login"),
        ({"power": {"switchOn": {"url": "https://{bmc}/{ip}"}}}, "unknown placeholder"),
        ({"power": {"switchOn": {"url": "https://{id}/"}, "ids": {A: "x"}}}, "lacks 3 of the"),
        ({"power": {"ids": {A: 'x"/..'}}}, "is not a plain word"),
    ],
)
def test_a_refusal_names_the_cause(spec, said):
    assert said in "\n".join(map(str, read_pool(manifest(**spec), Provisioning.KWOK)[1]))


def test_only_real_hosts_need_credentials():
    assert read_pool(manifest(), Provisioning.KWOK)[1] == []
    [problem] = read_pool(manifest(), Provisioning.SSH)[1]
    assert problem.field == "spec.template.credentialsSecretRef"


@pytest.mark.parametrize(
    ("failed", "replaced"),
    [
        (member(A, "HostUnreachable"), True),
        (member(A, "PowerFailed", tries=3), True),
        (member(A, "PowerFailed", tries=2), False),
        (member(A, "ArtifactUnavailable"), False),
        (member(A, "HookFailed", registered=True), False),
    ],
)
def test_a_host_is_replaced_if_it_is_at_fault_and_never_ran_a_pod(failed, replaced):
    choice = chosen(failed, replicas=1)
    assert (choice.replace, choice.add) == (([failed], [B]) if replaced else ([], []))


def test_a_pool_is_not_ready_while_a_failed_host_has_yet_to_go():
    pool = BKENodePool.model_validate(manifest(replicas=1))
    seen = PoolObservation(pool, [member(A, "TimedOut"), member(B)], {A, B}, "same")
    ready = derive(seen, choose(seen), None, datetime.now(UTC)).conditions[0]
    assert (ready.status, ready.reason) == ("False", "ScalingDown")


def test_a_rejected_login_is_not_tried_again_until_the_credentials_change():
    record = PoolRecord(failed={"AuthenticationFailed": (A,), "TimedOut": (B,)}, tried_with="same")
    assert chosen(record=record).add == [C, D, B]
    assert chosen(record=record, inputs="new").add == HOSTS


REJECTS = "AuthenticationFailed"
TEN = [f"10.0.0.{last}" for last in range(1, 11)]


def with_password(*members, record=None, **spec):
    pool = BKENodePool.model_validate(manifest(record, **spec))
    return PoolObservation(pool, members, {each.ip for each in members}, "same", by_password=True)


def test_three_rejected_logins_in_a_row_stop_a_pool_until_something_changes():
    record = chosen(*(member(ip, REJECTS) for ip in (A, B, C)), addresses=TEN).record
    stopped = chosen(record=record, addresses=TEN)
    assert (stopped.add, stopped.free, stopped.usable) == ([], 0, 0)

    assert chosen(record=record, addresses=TEN, inputs="new").add[0] == A
    assert chosen(record=after_retry(record, ()), addresses=TEN).add[0] == A
    assert chosen(record=record, addresses=["10.0.0.4-10"]).add[0] == D


def test_an_accepted_login_ends_the_row():
    record = chosen(member(A, REJECTS), member(B, REJECTS), addresses=TEN).record
    choice = chosen(member(C), member(D, REJECTS), record=record, addresses=TEN)
    assert choice.record.rejected == (D,) and choice.add


@pytest.mark.parametrize(
    ("members", "now"),
    [
        ([], [A, B, C]),
        ([member(A), member(B, "HostUnreachable")], [C, D, "10.0.0.5"]),
        ([member(A, REJECTS), member(B, registered=False)], [C]),
        ([member(ip, "CredentialsUnavailable") for ip in (A, B, C)], []),
    ],
)
def test_a_password_is_on_its_way_to_no_more_hosts_than_may_reject_it(members, now):
    seen = with_password(*members, addresses=TEN)
    assert add_now(seen, choose(seen)) == now


@pytest.mark.parametrize("network", ["10.0.0.0/29", "10.0.0.1-254", "10.0.0.1-3"])
def test_with_a_password_a_network_keeps_its_workers_and_gets_no_further_try(network):
    worker, failing = member(A), member(B, "HostUnreachable")
    choice = choose(with_password(worker, failing, addresses=[network, D]))
    assert (choice.staying, choice.replace, choice.add) == ([worker], [failing], [D])
    assert choice.surplus == 0


def test_a_record_of_the_release_opens_and_stops_no_pool():
    stored = f'{{"format":1,"failed":{{"{REJECTS}":["{A}","{B}","{C}"]}},"triedWith":"same"}}'
    choice = chosen(record=stored)
    assert (choice.add, str(choice.record)) == ([D], stored)


def test_failed_and_empty_nodes_go_first_and_one_in_maintenance_last():
    members = [member(A, "TimedOut"), member(B), member(C), member(D, maintenance=True)]
    pool = BKENodePool.model_validate(manifest())
    assert [each.ip for each in first_to_go(pool, members[::-1], {C: 1})] == HOSTS


@SEEDED
@given(st.data())
def test_no_choice_overshoots_or_takes_a_worker_unasked(data):
    some = st.sets(st.sampled_from([*HOSTS, "10.0.0.9"])).map(sorted)
    members = [
        member(ip, data.draw(st.sampled_from(["", "TimedOut"])), deleting=data.draw(st.booleans()))
        for ip in data.draw(some)
    ]
    record = PoolRecord(
        unclean=data.draw(some), failed={"TimedOut": data.draw(some)}, tried_with="same"
    )
    replicas = data.draw(st.none() | st.integers(0, 4))
    choice = chosen(*members, record=record, replicas=replicas)

    assert not set(choice.add) & {*record.unclean, *(each.ip for each in members)}
    assert len(set(choice.add)) == len(choice.add) >= len(choice.replace) * (replicas is None)
    assert len(choice.staying) - choice.surplus + len(choice.add) <= choice.wanted
    assert not any(each.registered for each in choice.replace)
    assert not choice.surplus or (replicas is not None and not choice.add)
