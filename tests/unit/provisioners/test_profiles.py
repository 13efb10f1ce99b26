"""What profiles come to, what the package managers say, and what a take-over keeps."""

import tomllib
from dataclasses import replace

import pytest

from bke_operator.api.profile import BKEHostProfile
from bke_operator.provisioners import redaction
from bke_operator.provisioners.host import Needs
from bke_operator.provisioners.packages import Patch
from bke_operator.provisioners.profiles import merge
from bke_operator.provisioners.ssh import drift, packages
from bke_operator.provisioners.ssh.runtime import Runtime
from bke_operator.provisioners.ssh.settings.containerd import CONFIG, CRI
from bke_operator.provisioners.ssh.settings.direct import FLAGS_FILE
from tests.unit.provisioners.test_drift import FACTS, MIRROR, edited, installed, plan

THEIRS = f'version = 2\nroot = "/data"\n[plugins."{CRI}"]\nenable_cdi = false\n'


def declared(**profiles):
    given = ({"metadata": {"name": name}, "spec": spec} for name, spec in profiles.items())
    return merge(tuple(map(BKEHostProfile.model_validate, given)))


@pytest.mark.parametrize(
    ("one", "other", "agree"),
    [
        ({"sysctls": {"net.a.b": "1 2"}}, {"sysctls": {"net/a/b": "1\t2"}}, True),
        ({"sysctls": {"net.a.b": 1}}, {"sysctls": {"net/a/b": 2}}, False),
        (
            {"files": [{"path": "/a", "content": "x"}]},
            {"files": [{"path": "/a", "content": "x", "mode": "0644"}]},
            True,
        ),
        (
            {"files": [{"path": "/a", "content": "x"}]},
            {"files": [{"path": "/a", "content": "y"}]},
            False,
        ),
        ({"kubeletConfig": {"a": {"b": 1}}}, {"kubeletConfig": {"a": {"c": 2}}}, True),
        ({"kubeletConfig": {"a": {"b": 1}}}, {"kubeletConfig": {"a": 1}}, False),
        ({"containerd": {"cri": {"a": 1}}}, {"containerd": {"plugins": {CRI: {"a": 2}}}}, False),
    ],
)
def test_two_profiles_conflict_only_where_they_say_different_things(one, other, agree):
    for both in (declared(a=one, b=other), declared(a=other, b=one)):
        assert ("BKEHostProfiles a and b disagree" not in both.problem(())) == agree


def test_a_field_that_a_flag_would_override_is_an_obstacle():
    dense = declared(p={"kubeletConfig": {"maxPods": 30}})
    flagged = replace(plan(kubelet={"extraArgs": {"max-pods": 9}}), declared=dense)
    assert "--max-pods would override kubeletConfig maxPods of BKEHostProfile p" in flagged.obstacle
    has = edited(installed(plan()), FLAGS_FILE, '="', '="--max-pods=9 ')
    assert "--max-pods would override" in drift.obstacle(
        replace(plan(), declared=dense), FACTS, has
    )


def test_a_link_on_the_host_leads_no_file_into_the_operators_record():
    wanted = replace(plan(), declared=declared(p={"files": [{"path": "/x/owner", "content": ""}]}))
    has = replace(installed(plan()), held={("place", "/x/owner"): "/var/lib/bke-operator"})
    assert "would overwrite the operator's /var/lib/bke-operator/owner" in drift.obstacle(
        wanted, FACTS, has
    )


def foreign(flags="--config /k.yaml", **told):
    said = {
        **dict.fromkeys(("kubelet", "containerd", "ctr", "containerd-shim-runc-v2", "runc"), ""),
        "kubelet-words": "\0".join(("/opt/k8s/kubelet", *flags.split(" "), "")),
        "containerd-words": "/usr/bin/containerd\0--log-level\0$warn\0",
        "kubelet-config": "maxPods: 5",
        "containerd-config": THEIRS,
    }
    return drift.Installed(foreign=said | told, runtime=Runtime(config={"version": 2}))


def after_take_over(wanted, has):
    changes = drift.diff(wanted, FACTS, has)
    assert max(change.needs for change in changes) is Needs.RUNTIME_RESTART
    return {path: file[1] for change in changes for path, file in change.files.items() if file}


def test_a_hand_made_worker_keeps_what_no_spec_names():
    flags = "--config /k.yaml -v 2 --kubeconfig=/k.conf --root-dir=/k --fail-swap-on"
    flags += " --feature-gates=A=true --feature_gates=B=false"
    files = after_take_over(plan(), foreign(flags))
    assert tomllib.loads(files[CONFIG])["root"] == "/data"
    assert files["/var/lib/kubelet/config.yaml"] == "maxPods: 5"
    assert files[FLAGS_FILE].split('"')[1].split() == [
        *("--v=2", "--kubeconfig=/k.conf", "--root-dir=/k", "--fail-swap-on=true"),
        "--feature-gates=A=true,B=false",
    ]
    started = files["/etc/systemd/system/containerd.service.d/zz-bke-operator.conf"]
    assert 'ExecStart=\nExecStart=/usr/local/bin/containerd "--log-level" "$$warn"\n' in started
    assert "/var/lib/bke-operator/done/direct" in files


def test_the_specs_settings_go_on_top_of_those_that_it_had():
    wanted = plan(
        kubelet={"extraArgs": {"v": 4}}, containerd={"cri": {"enable_cdi": True}}, **MIRROR
    )
    files = after_take_over(wanted, foreign("--config /k.yaml --v=2 --node-ip=10.9.9.9"))
    cri = {"enable_cdi": True, "registry": {"config_path": "/etc/containerd/certs.d"}}
    runc = {
        "runtime_type": "io.containerd.runc.v2",
        "options": {"BinaryName": "/usr/local/bin/runc"},
    }
    cri["containerd"] = {"runtimes": {"runc": runc}}
    assert tomllib.loads(files[CONFIG]) == {"version": 2, "root": "/data", "plugins": {CRI: cri}}
    assert sorted(files[FLAGS_FILE].split('"')[1].split()) == ["--node-ip=10.9.9.9", "--v=4"]


def test_a_value_that_the_specs_name_is_applied_even_if_it_is_our_default():
    theirs = f'version = 2\n[plugins."{CRI}".cni]\nbin_dir = "/usr/lib/cni"\nconf_dir = "/theirs"'
    wanted = plan(containerd={"cri": {"cni": {"bin_dir": "/opt/cni/bin"}}})
    files = after_take_over(wanted, foreign(**{"containerd-config": theirs}))
    cni = tomllib.loads(files[CONFIG])["plugins"][CRI]["cni"]
    assert cni == {"bin_dir": "/opt/cni/bin", "conf_dir": "/theirs"}


@pytest.mark.parametrize(
    ("has", "said"),
    [
        (foreign("--v=2"), "no --config file"),
        (foreign("--config=/k --x=a$b"), "--x has a space, a quote"),
        (foreign(**{"kubelet-words": "/usr/bin/docker\0run\0"}), "through another program"),
        (foreign(**{"containerd-config": "[plugins.cri]\na = 1"}), "first format"),
        (replace(foreign(), runtime=Runtime()), "does not use /run/containerd"),
    ],
)
def test_a_worker_whose_settings_would_be_lost_is_not_taken_over(has, said):
    assert said in drift.obstacle(plan(), FACTS, has)


def test_a_profile_does_not_overwrite_credentials_that_lie_elsewhere():
    wanted = replace(plan(), declared=declared(p={"files": [{"path": "/k.conf", "content": ""}]}))
    assert "would overwrite" in drift.obstacle(
        wanted, FACTS, foreign("--config=/k --kubeconfig=/k.conf")
    )


def test_apts_and_dnfs_lists_are_read():
    said = """
Inst libssl3:i386 [3.0.1] (3.0.2 Debian:12.9/stable, Debian-Security:12/stable-security [i386]) []
Inst linux-image-6.1.0-9 (6.1.9 Debian:12.9/stable [amd64])
Conf libssl3:i386 (3.0.2 Debian:12.9/stable [i386])
Inst curl [1] (3 Ubuntu:22.04/jammy-updates [amd64])
Secures curl
Conf half (2 Debian:12.9/stable [amd64])
update kernel.x86_64 5.14-2
security kernel.x86_64 5.14-2
installed kernel.x86_64 5.14-1
"""
    assert packages.parse(said).waiting == (
        Patch("curl", "1", "3", True),
        Patch("half", "unfinished", "2", True),
        Patch("kernel.x86_64", "5.14-1", "5.14-2", True),
        Patch("libssl3:i386", "3.0.1", "3.0.2", True),
        Patch("linux-image-6.1.0-9", "", "6.1.9", False),
    )


@pytest.mark.parametrize(
    "line",
    [
        "login with hunter2 failed",
        "bad line: key = hunter2",
        'msg="auth" password=\\"hunter3\\" x',
        "Authorization: Bearer hunter3",
        "Env:[]EnvVar{EnvVar{Name:DB,Value:hunter3,ValueFrom:nil,},}",
        "AWS_SECRET_ACCESS_KEY=hunter3 --password hunter4",
        "pull http://bob:hunter3@proxy:3128 failed",
        "--token abcdef.hunter3456789012",
        "jwt eyJhbGciOiJS.hunter3.c2ln",
        "-----BEGIN EC PRIVATE KEY-----\nhunter3",
    ],
)
def test_logs_keep_no_secret(line):
    cleaned = redaction.cleaned(f"kubelet stopped\n{line}", ["", 'key = "hunter2"\n'])
    assert "hunter" not in cleaned and cleaned.startswith("kubelet stopped\n")
