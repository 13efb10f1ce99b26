"""Where a password may be written, and where it is then sent."""

import pytest

from bke_operator.admission.reading import read_cluster, read_node
from bke_operator.api import sealing
from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.node import BKENode
from bke_operator.artifacts import Component, Wanted, sources

URL = "http://me:s3cret@server.example"


def node(**spec):
    return {"metadata": {"namespace": "n"}, "spec": {"ip": "10.0.0.5", "password": "p", **spec}}


@pytest.mark.parametrize(
    ("spec", "remedy"),
    [
        ({"proxy": {"http": URL}}, "spec.proxy"),
        ({"proxy": {"https": URL}}, "spec.proxy"),
        ({"artifacts": {"mirrors": {"runc": URL}}}, "spec.artifacts"),
        ({"registries": [{"host": "a.example", "mirrors": [URL]}]}, "spec.registries[0]"),
    ],
)
def test_a_login_in_a_url_is_denied_unless_it_is_stored_already(spec, remedy):
    [problem] = read_cluster({"spec": spec})[1]
    assert f"{remedy}.credentialsSecretRef" in problem.fix and "s3cret" not in str(problem)
    assert read_cluster({"spec": spec | {"pause": True}}, {"spec": spec})[1] == []


def test_a_stored_login_excuses_no_other():
    old, new = ({"spec": {"proxy": {"https": url}}} for url in (URL, URL.replace("s3", "S3")))
    assert [problem.field for problem in read_cluster(new, old)[1]] == ["spec.proxy.https"]


def test_the_digest_of_a_proxy_with_no_secret_is_as_it_was():
    assert ClusterSpec.model_validate({"proxy": {"https": URL}}).host_settings["proxy"] == "211651"


def test_the_mirrors_login_never_goes_to_an_official_server_or_to_a_host():
    spec = ClusterSpec.model_validate({"artifacts": {"mirrors": {"runc": "https://m.example"}}})
    wanted = Wanted(spec, "v1.34.3", "amd64", mirror_login=("me", "s3cret"))
    mirrored = sources.official(wanted, Component.RUNC)
    assert (mirrored.login, mirrored.for_hosts) == (("me", "s3cret"), "")
    assert sources.official(wanted, Component.CNI).login is None


def test_a_sealed_password_opens_only_for_the_address_that_it_is_sent_to():
    plain, other = (
        sealing.binding(BKENode.model_validate(node(sshAddress=each))) for each in ("", "10.9.0.5")
    )
    assert plain == b'["n", "10.0.0.5", "22", "root", null]'
    keyring = sealing.Keyring.generate()
    with pytest.raises(sealing.SealError, match="sealed for another"):
        keyring.open(keyring.seal("p", plain), other)


@pytest.mark.parametrize(
    ("address", "admitted"), [(" 10.9.0.5 ", True), ("127.0.0.1", False), ("a.example", False)]
)
def test_an_ssh_address_is_judged_like_an_ip(address, admitted):
    fields = [problem.field for problem in read_node(node(sshAddress=address))[1]]
    assert ("spec.sshAddress" not in fields) == admitted
