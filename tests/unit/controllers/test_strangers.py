"""Any machine may answer at an address of a pool's range, so it is sent no password."""

from dataclasses import replace

import pytest

from bke_operator.api import names
from bke_operator.api.pool import BKENodePool
from bke_operator.api.target import Target
from bke_operator.provisioners.ssh.transport.login import Login
from tests.support.observing import bkenode, seen

SECRET = {"password": "p", "sudo-password": "s", "ssh-privatekey": "k"}
MEMBER = {names.POOL_TEMPLATE: "1"}


@pytest.mark.parametrize(
    ("addresses", "spec", "sent"),
    [
        (["192.0.2.0/24"], {}, {"ssh-privatekey"}),
        (["192.0.2.0/24"], {"hostKey": "SHA256:" + "A" * 43}, set(SECRET)),
        (["192.0.2.1"], {}, set(SECRET)),
    ],
)
def test_a_password_goes_only_to_a_host_that_is_named_or_known_by_its_key(addresses, spec, sent):
    pool = BKENodePool.model_validate({"spec": {"addresses": addresses, "template": {"spec": {}}}})
    member = bkenode(annotations=MEMBER, credentialsSecretRef={"name": "login"}, **spec)
    plan = seen(member, pool=pool).plan(Target("", "", "", {}, {}))
    [login] = Login.hops(replace(plan, secrets={"login": SECRET}))
    assert set(login.credentials) == sent
