"""What differs between a worker and its specs, and how much of a disruption that needs."""

import shlex
import tomllib
from dataclasses import replace

import pytest

from bke_operator.admission.reading import read_node
from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.node import BKENode
from bke_operator.api.target import Target
from bke_operator.api.versions import Version
from bke_operator.provisioners.host import Needs
from bke_operator.provisioners.plan import Plan
from bke_operator.provisioners.ssh import drift, installation, settings
from bke_operator.provisioners.ssh.drift import kubelet
from bke_operator.provisioners.ssh.drift.installed import WRITTEN
from bke_operator.provisioners.ssh.preflight.facts import SystemFacts
from bke_operator.provisioners.ssh.runtime import Runtime
from bke_operator.provisioners.ssh.settings import direct
from bke_operator.provisioners.ssh.settings.containerd import CONFIG, CRI, CRI_IMAGES, CRI_RUNTIME
from bke_operator.provisioners.ssh.settings.kubelet import kubelet_flags
from bke_operator.provisioners.ssh.settings.services import CONTAINERD_UNIT, PROXY_FILE

FACTS, RUNTIME = SystemFacts.parse("address=10.0.0.5", 0), Version(1, 7, 24)
IMPORTS = 'imports = [\n    "/etc/containerd/conf.d/*.toml",\n]\n'
GPU = f'[plugins."{CRI}".containerd.runtimes.nvidia]\nruntime_type = "gpu"\n'
CRI_KEY = {"containerd": {"cri": {"enable_cdi": True}}}
with_and_without_records = pytest.mark.parametrize("recorded", [True, False])
MIRROR = {"registries": [{"host": "docker.io", "mirrors": ["https://m.example"]}]}


def plan(server="v1.33.4", kubelet=None, cluster=None, **spec):
    node = BKENode.model_validate({"spec": {"ip": "10.0.0.5", "hostname": "w", "kubelet": kubelet}})
    shared = ClusterSpec.model_validate({"clusterConfig": {"cluster": cluster or {}}, **spec})
    return Plan(node, shared, Target("10.0.0.1:6443", server, "", {}, {}), "us")


def installed(joined, runtime=RUNTIME, recorded=True):
    files = {path: text for path, (_, text) in settings.files(joined, FACTS, runtime).items()}
    flags = kubelet_flags(joined, FACTS, "w") | {"pod-infra-container-image": "pause"}
    files[direct.FLAGS_FILE] = direct.flags_file(flags)
    if not recorded:
        files[CONFIG] = files[CONFIG].replace(IMPORTS, "")
    return drift.Installed(files, files if recorded else {}, versions={"containerd": str(runtime)})


def edited(has, path, old, new):
    assert old in has.files[path]
    files = {**has.files, path: has.files[path].replace(old, new, 1)}
    return replace(has, files=files, touched=has.touched | {path})


def changes(now, has):
    return drift.diff(drift.keeping_pause_image(now, has), FACTS, has)


def updated(now, has):
    """Return the host after an update, which has to leave no difference."""
    files = {**has.files, **{WRITTEN + path: text for path, text in has.written.items()}}
    files |= {WRITTEN + p: text for p, text in drift.missing_records(now, FACTS, has).items()}
    for change in changes(now, has):
        files |= {path: file and file[1] for path, file in change.files.items()}
    files = {path: text for path, text in files.items() if text is not None}
    written = {p.removeprefix(WRITTEN): text for p, text in files.items() if p.startswith(WRITTEN)}
    versions = {"containerd": now.cluster.settings.containerd_version or has.versions["containerd"]}
    after = drift.Installed(files, written, versions=versions)
    assert changes(now, after) == ()
    return after


def differences(joined, now):
    return {change.what: change.needs for change in changes(now, installed(joined))}


@pytest.mark.parametrize(
    ("changed", "what", "needs"),
    [
        (plan(**MIRROR), "registries (docker.io)", Needs.NOTHING),
        (
            plan(kubelet={"extraArgs": {"max_pods": 50}}),
            "kubelet flags (max-pods)",
            Needs.KUBELET_RESTART,
        ),
        (plan(proxy={"https": "http://p:3128"}), "proxy", Needs.RUNTIME_RESTART),
        (plan(proxy={"https": "http://me:s3cret@p"}), "proxy", Needs.RUNTIME_RESTART),
        (
            plan(kubelet={"extraArgs": {"root-dir": "/data"}}),
            "kubelet flags (root-dir)",
            Needs.REJOIN,
        ),
        (
            plan(cluster={"containerRuntime": {"param": {"data-root": "/data"}}}),
            *("containerd's data-root or snapshotter", Needs.REJOIN),
        ),
    ],
)
def test_a_setting_differs_when_it_is_added_and_when_it_is_removed(changed, what, needs):
    assert differences(plan(), changed) == differences(changed, plan()) == {what: needs}
    assert differences(changed, changed) == {}


def test_only_a_version_that_is_named_counts_and_it_needs_a_drain():
    assert differences(plan(), plan(cluster={"containerdVersion": "v1.7.24"})) == {}
    newer = differences(plan(), plan(cluster={"containerdVersion": "v1.7.30"}))
    assert newer == {"containerd v1.7.24 to v1.7.30": Needs.DRAIN}


def test_a_newer_control_plane_or_another_endpoint_is_no_drift():
    joined = plan(proxy={"https": "http://p"})
    later = replace(joined, target=replace(joined.target, version="v1.34.3", published="cp:6443"))
    assert differences(joined, later) == {}


@pytest.mark.parametrize(
    ("merge", "flags"), [(False, {"v": "2"}), (True, {"v": "2", "max-pods": "9"})]
)
def test_a_nodes_flags_replace_the_clusters_unless_they_merge(merge, flags):
    shared = {"kubelet": {"extraArgs": {"max-pods": "9", "v": "1"}}}
    assert plan(kubelet={"extraArgs": {"v": 2}, "merge": merge}, cluster=shared).flags == flags


def test_labels_as_a_map_are_labels_as_a_list():
    typed, listed = (
        {"spec": {"ip": "10.0.0.5", "labels": each}}
        for each in ({"a": "b"}, [{"key": "a", "value": "b"}])
    )
    assert read_node(typed) == read_node(listed)


@pytest.mark.parametrize("runtime", [RUNTIME, Version(2, 0, 5), Version(2, 3, 7)])
def test_a_host_with_no_records_differs_only_by_a_change_of_the_spec(runtime):
    joined = plan(kubelet={"extraArgs": {"v": 2}}, proxy={"https": "http://p"}, **MIRROR, **CRI_KEY)
    has = installed(joined, runtime, recorded=False)
    assert changes(joined, has) == changes(joined, replace(has, versions={})) == ()
    assert changes(joined, replace(has, touched=frozenset(has.files))) == ()
    after, fresh = updated(plan(), has), installed(plan(), runtime)
    assert tomllib.loads(after.files[CONFIG]) == tomllib.loads(fresh.files[CONFIG])
    assert "--v=" not in after.files[direct.FLAGS_FILE] and "m.example" not in str(after.files)


def test_what_the_first_release_wrote_otherwise_is_no_difference():
    joined = plan(proxy={"https": 'http://me:a$"%41@p'})
    has = installed(joined, recorded=False)
    has = edited(has, CONFIG, "sandbox_image", "enable_selinux = true\nsandbox_image")
    in_unit = "Environment=" + settings.unit_string(f"HTTPS_PROXY={joined.cluster.proxy.https}")
    has = edited(has, CONTAINERD_UNIT, f"EnvironmentFile={PROXY_FILE}", in_unit)
    files = {path: text for path, text in has.files.items() if path != PROXY_FILE}
    assert changes(joined, replace(has, files=files, touched=frozenset())) == ()


def test_the_import_of_drop_ins_waits_for_a_change_that_restarts_containerd():
    has = installed(plan(), recorded=False)
    assert IMPORTS not in updated(plan(**MIRROR), has).files[CONFIG]
    assert IMPORTS in updated(plan(proxy={"https": "http://p"}), has).files[CONFIG]


@with_and_without_records
@pytest.mark.parametrize("now", [plan(**CRI_KEY), plan(cluster={"containerdVersion": "v2.3.7"})])
def test_a_gpus_runtime_stays_the_default_through_a_change(recorded, now):
    has = edited(installed(plan(), recorded=recorded), CONFIG, "[plugins", f"{GPU}[plugins")
    has = edited(has, CONFIG, 'runtime_name = "runc"', 'runtime_name = "nvidia"')
    assert changes(plan(), has) == ()
    config = tomllib.loads(updated(now, has).files[CONFIG])
    runtimes = config["plugins"][CRI]["containerd"]
    assert (config["version"], runtimes["default_runtime_name"]) == (2, "nvidia")
    assert runtimes["runtimes"]["nvidia"] == {"runtime_type": "gpu"}


@pytest.mark.parametrize("theirs", ["4321", "1234"])
def test_others_values_come_back_when_the_specs_no_longer_name_their_keys(theirs):
    def values(has):
        cri = tomllib.loads(has.files[CONFIG])["plugins"][CRI]
        return cri.get("max_container_log_line_size"), cri["containerd"]["default_runtime_name"]

    def naming(size):
        cri = {"max_container_log_line_size": size, "containerd": {"default_runtime_name": "runc"}}
        return plan(containerd={"cri": cri})

    line = f"max_container_log_line_size = {theirs}"
    has = edited(installed(plan()), CONFIG, "sandbox_image", f"{line}\nsandbox_image")
    has = updated(naming(1234), edited(has, CONFIG, 'name = "runc"', 'name = "nvidia"'))
    assert values(has) == (1234, "runc")
    has = updated(naming(99), edited(has, CONFIG, "size = 1234", "size = 7"))
    assert values(has) == (99, "runc")
    has = updated(plan(), has)
    assert values(has) == (int(theirs), "nvidia")
    assert has.written[CONFIG] == installed(plan()).written[CONFIG]


def test_drift_that_was_put_right_does_not_come_back():
    has = edited(installed(plan(**CRI_KEY)), CONFIG, "enable_cdi = true", "enable_cdi = false")
    assert "enable_cdi" not in updated(plan(), updated(plan(**CRI_KEY), has)).files[CONFIG]


@with_and_without_records
def test_an_unedited_configuration_moves_to_the_layout_of_containerd_2(recorded):
    now = plan(cluster={"containerdVersion": "v2.3.7"})
    config = tomllib.loads(updated(now, installed(plan(), recorded=recorded)).files[CONFIG])
    assert config == tomllib.loads(installed(now, Version(2, 3, 7)).files[CONFIG])


def test_others_runtimes_go_back_to_the_layout_of_containerd_1():
    has = installed(plan(), Version(2, 3, 7))
    has = edited(has, CONFIG, "[plugins", GPU.replace(CRI, CRI_RUNTIME) + "[plugins")
    config = updated(plan(cluster={"containerdVersion": "v1.7.30"}), has).files[CONFIG]
    assert GPU in config and CRI_RUNTIME not in config


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        ("SystemdCgroup = true", "SystemdCgroup = false", "SystemdCgroup"),
        ("enable_cdi = true", "", "enable_cdi"),
        ("version = 2", f'version = 2\ndisabled_plugins = ["{CRI}"]', "disabled_plugins"),
    ],
)
def test_an_edit_that_undoes_our_setting_is_named_and_a_copy_is_kept(old, new, key):
    has = edited(installed(plan(**CRI_KEY)), CONFIG, old, new)
    [change] = changes(plan(**CRI_KEY), has)
    assert key in change.what and f"keeping a copy of {CONFIG}" in change.what
    assert old in updated(plan(**CRI_KEY), has).files[CONFIG]


@with_and_without_records
def test_a_mirror_and_a_flag_of_others_stay_beside_ours(recorded):
    hosts = "/etc/containerd/certs.d/docker.io/hosts.toml"
    has = installed(plan(**MIRROR), recorded=recorded)
    has = edited(has, hosts, "[host.", '[host."http://peer"]\ncapabilities = ["pull"]\n[host.')
    has = edited(has, direct.FLAGS_FILE, '="', '="--v 3 ')
    assert changes(plan(**MIRROR), has) == ()
    more = [{"host": "docker.io", "mirrors": ["https://m.example", "https://n.example"]}]
    after = updated(plan(kubelet={"extraArgs": {"max-pods": 9}}, registries=more), has).files
    assert "http://peer" in after[hosts] and "n.example" in after[hosts]
    assert "--v 3" in after[direct.FLAGS_FILE] and "--max-pods=9" in after[direct.FLAGS_FILE]


def test_a_drop_in_that_hides_our_settings_is_a_warning():
    has = installed(plan(**CRI_KEY))
    whole = tomllib.loads(has.files[CONFIG])
    hidden = tomllib.loads(has.files[CONFIG].replace("enable_cdi = true", "enable_cdi = false"))
    assert list(drift.overridden(replace(has, runtime=Runtime(config=whole)))) == []
    [finding] = drift.overridden(replace(has, runtime=Runtime(config=hidden)))
    assert "does not use enable_cdi" in finding.seen


def test_a_flag_that_an_upgrade_has_dropped_does_not_come_back():
    has = edited(installed(plan()), direct.FLAGS_FILE, " --pod-infra-container-image=pause", "")
    assert changes(plan(), has) == ()
    lost = {path: text for path, text in has.files.items() if path != direct.FLAGS_FILE}
    restored = updated(plan(), replace(has, files=lost)).files[direct.FLAGS_FILE]
    assert "--provider-id=" in restored and "pod-infra" not in restored


def test_a_host_that_joins_again_keeps_a_gpus_runtime():
    has = edited(installed(plan()), CONFIG, "[plugins", f"{GPU}[plugins")
    words = shlex.split(installation.script(plan(), FACTS, has, RUNTIME, []))
    texts = {
        words[at + 1]: words[at + 3]
        for at, word in enumerate(words)
        if word in ("write_file", "put")
    }
    assert GPU in texts[CONFIG] and GPU not in texts[WRITTEN + CONFIG]


def test_swap_stays_on_a_host_whose_kubelet_takes_it():
    has = replace(installed(plan()), swap=("/dev/sda2",))
    assert [change.command for change in changes(plan(), has)] == ["switch_swap_off"]
    files = {**has.files, direct.KUBELET_CONFIG: "failSwapOn: false"}
    assert changes(plan(), replace(has, files=files)) == ()
    tolerant = plan(kubelet={"extraArgs": {"fail-swap-on": "false"}})
    has = replace(installed(tolerant), swap=("/dev/sda2",))
    assert changes(tolerant, has) == () and changes(plan(), has)[-1].command == "switch_swap_off"


def test_only_edits_of_the_kubelets_configuration_outlast_an_upgrade():
    path = direct.KUBELET_CONFIG
    written, present = "maxPods: 9\na: {b: 1}\nc: 1", "maxPods: 9\na: {b: 1, d: 2}"
    has = drift.Installed({path: present}, {path: written})
    assert kubelet.edits(plan(), has) == {"a": {"d": 2}, "c": None}
    # With no record, a value that the cluster has changed since is no edit.
    now = replace(plan(), target=replace(plan().target, kubelet_config={"maxPods": 5}))
    has = drift.Installed({path: "maxPods: 9\nsystemReserved: {cpu: 1}\nsyncFrequency: 0s\nx: {}"})
    assert kubelet.edits(now, has) == {"systemReserved": {"cpu": 1}}
    assert kubelet.edits(now, replace(has, touched=frozenset({path})))["maxPods"] == 9


def test_a_key_that_an_earlier_release_misplaced_moves_with_the_next_restart_and_causes_none():
    cri = {"max_concurrent_downloads": 9}
    earlier = installed(plan(containerd={"cri": {"stand_in": 9}}), Version(2, 1, 1))
    files = {path: text.replace("stand_in", *cri) for path, text in earlier.files.items()}
    earlier = replace(earlier, files=files, written=files)
    assert changes(plan(containerd={"cri": cri}), earlier) == ()
    after = updated(plan(containerd={"cri": cri | {"enable_cdi": True}}), earlier)
    plugins = tomllib.loads(after.files[CONFIG])["plugins"]
    assert [name for name, table in plugins.items() if cri.keys() <= table.keys()] == [CRI_IMAGES]
