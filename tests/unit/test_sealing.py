"""The stored formats, and what holds for every password."""

import json

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from bke_operator.api import sealing
from bke_operator.api.errors import Error
from bke_operator.api.node import BKENode
from bke_operator.api.sealing import Keyring, SealError
from bke_operator.management.keys import key_secret, keyring_of
from bke_operator.management.passwords import scrubbed
from tests.support.admitting import as_bke_stores

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)

# Clusters and backups hold values like these. Every release must open them: never edit one.
KEY_SECRET = {
    "data": {
        "format": "MQ==",
        "primary": "MGExYjJjM2Q=",
        "key-0a1b2c3d": "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=",
    }
}
PASSWORD = "pässword 口令"
DIRECT = "bke:v1:0a1b2c3d:00c0ffee:9MZpWRI-eeBfx7iJLOEfEqRKDJ5ARnxdz-Y5UwzcirvJVXFcdnFsh2JwkMQ="
JUMPED = "bke:v1:0a1b2c3d:00c0ffee:18yxWU8DCd2I8-Y6KLShAy_BmW_cguww_2Log3OB_TfJxhIc1z5mo0oOQHo="
OFMK = "T0ZNSzAxMjM0NTY3ODlhYmNkZWY1jOtAQrjWPQrvzt7GkHByFsxOoqVft6pzg8yh4kqSXw=="  # by openssl enc
BKE_KEY = bytes(range(32))

KEYRING = keyring_of(KEY_SECRET)


def place(namespace="prod", ip="192.0.2.1", port="22", username="root", bastion=None):
    via = bastion and {"host": bastion, "credentialsSecretRef": {"name": "jump"}}
    spec = {"ip": ip, "port": port, "username": username, "bastion": via or None}
    return sealing.binding(BKENode(metadata={"namespace": namespace}, spec=spec))


places = st.tuples(*[st.text('a", ', min_size=1, max_size=3)] * 5)


def test_values_of_the_first_release_open():
    jumped = place(port="2222", username="ops", bastion="jump.example")

    assert KEYRING.open(DIRECT, place()) == KEYRING.open(JUMPED, jumped) == PASSWORD
    assert (sealing.key_id(DIRECT), sealing.serial(DIRECT)) == ("0a1b2c3d", "00c0ffee")
    assert key_secret(KEYRING)["data"] == KEY_SECRET["data"]
    assert sealing.open_bke(OFMK, BKE_KEY) == PASSWORD


@pytest.mark.parametrize(
    "damage", [{"format": "Mg=="}, {"primary": ""}, {"key-0a1b2c3d": "AAEC"}], ids=str
)
def test_a_damaged_or_later_key_secret_is_refused(damage):
    with pytest.raises(Error, match="damaged or from a later release"):
        keyring_of({"data": KEY_SECRET["data"] | damage})


@seeded
@given(st.text())
def test_any_password_comes_back_and_is_never_sealed_the_same_way_twice(password):
    first, second = (KEYRING.seal(password, place()) for _ in range(2))

    assert sealing.looks_sealed(first) and not sealing.looks_like_bke(first)
    assert KEYRING.open(first, place()) == password
    assert first.split(":")[-1] != second.split(":")[-1]


@seeded
@given(places, places)
def test_a_value_opens_only_where_it_was_meant_to_go(meant, other):
    assume(meant != other)

    with pytest.raises(SealError, match="sealed for another"):
        KEYRING.open(KEYRING.seal("pw", place(*meant)), place(*other))


@seeded
@given(st.integers(0, len(DIRECT)), st.integers(0, 9), st.text(max_size=3))
def test_a_damaged_value_never_opens_to_another_password(at, cut, added):
    try:
        opened = KEYRING.open(DIRECT[:at] + added + DIRECT[at + cut :], place())
    except SealError:
        return
    assert opened == PASSWORD


def test_resealing_keeps_the_password_and_the_serial_and_needs_the_old_key_no_more():
    rotated = Keyring.generate(KEYRING.keys)
    value = rotated.reseal(DIRECT, place())
    pruned = Keyring(rotated.primary, {rotated.primary: rotated.keys[rotated.primary]})

    assert (pruned.open(value, place()), sealing.serial(value)) == (PASSWORD, "00c0ffee")
    with pytest.raises(SealError, match="key 0a1b2c3d"):
        pruned.open(DIRECT, place())


@seeded
@given(st.text(), st.integers(1, 20))
def test_bkes_format_is_recognised_whole_or_cut_short(password, cut):
    value = as_bke_stores(password, BKE_KEY)

    assert sealing.looks_like_bke(value) and sealing.looks_like_bke(value[:-cut])
    assert sealing.open_bke(value, BKE_KEY) == password
    with pytest.raises(SealError):
        sealing.open_bke(value[:-cut], BKE_KEY)


@seeded
@given(st.text(), st.booleans())
def test_copies_of_a_manifest_lose_the_password_however_it_is_quoted(tail, escaped):
    password = f"canary{tail}"
    manifest = {"spec": {"ip": "192.0.2.1", "password": password}}
    copy = json.dumps(manifest, ensure_ascii=escaped)
    annotations = {
        "copy": copy,
        "nested": json.dumps(manifest | {"metadata": {"annotations": {"copy": copy}}}),
        "command": f"kubectl patch bn n --patch={copy} --record=true",
        "json-patch": json.dumps([{"path": "/spec/password", "value": password}]),
    }

    clean = scrubbed(annotations, DIRECT, password)

    assert clean.keys() == annotations.keys() and "canary" not in "".join(clean.values())
    assert json.loads(clean["copy"]) == {"spec": {"ip": "192.0.2.1", "password": DIRECT}}
    assert scrubbed(clean, DIRECT, password) == {}


@pytest.mark.parametrize(
    "text",
    [
        "root",
        "log in as root; password in the vault",
        "password: rooted",
        '{"spec": 1}',
        "[" * 9999,
    ],
    ids=lambda text: text[:20],
)
def test_other_annotations_stay_though_they_hold_the_same_word(text):
    assert scrubbed({"note": text}, DIRECT, "root") == {}
