"""`bke-operator import`."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from bke_operator.api.errors import Error
from bke_operator.cli.app import app

SAMPLES = Path(__file__).parents[3] / "samples/import"
LOGIN = {"credentialsSecretRef": {"name": "login"}}


def run(path, *options):
    """The manifests, and all that was said besides."""
    argv = ["import", str(path), "--cluster=prod", "--credentials=login", *options]
    done = CliRunner().invoke(app, argv)
    if done.exception and not isinstance(done.exception, Error):
        raise done.exception
    said = done.stderr + str(done.exception or "")
    assert "s3cret" not in done.stdout + said
    return list(yaml.safe_load_all(done.stdout)), said


@pytest.fixture
def imported(tmp_path):
    def of(name, text, *options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return run(tmp_path / name, *options)

    return of


@pytest.mark.parametrize("sample", sorted(SAMPLES.iterdir()), ids=lambda path: path.name)
def test_every_format_gives_the_same_pool(sample, imported):
    windows = b"\xef\xbb\xbf" + sample.read_bytes().replace(b"\n", b"\r\n")
    [pool], said = imported("hosts", windows, "--pool=rack")
    assert pool["spec"] == {
        "addresses": ["10.0.0.11", "10.0.0.12", "10.0.0.13", "10.0.1.5"],
        "template": {"port": "2222", "username": "ops", **LOGIN},
    }
    assert ("left out the masters" in said) == (sample.suffix != ".txt")


def test_an_inventory_keeps_its_names_and_variables_and_loses_its_passwords(imported, tmp_path):
    (tmp_path / "group_vars").mkdir()
    (tmp_path / "group_vars/gpu.yml").write_text(
        "node_labels: {gpu: true}\nnode_taints: [a=b:NoSchedule]"
    )
    nodes, said = imported(
        "hosts.ini",
        "localhost ansible_connection=local\n[first]\nm1 ansible_host=10.0.0.2\n"
        "[masters:children]\nfirst\n[gpu]\nGPU_1 ansible_host=10.0.0.5 ansible_password=s3cret\n"
        "[workers]\nGPU_1\nm1\nalias-of-m1 ansible_host=10.0.0.2\n10.0.0.4:2200\n",
    )
    assert {node["metadata"]["name"]: node["spec"] for node in nodes} == {
        "node-10-0-0-4": {"ip": "10.0.0.4", "port": "2200", **LOGIN},
        "gpu-1": {
            "ip": "10.0.0.5",
            "labels": [{"key": "gpu", "value": "true"}],
            "taints": [{"key": "a", "value": "b", "effect": "NoSchedule"}],
            **LOGIN,
        },
    }
    assert "masters: m1" in said and "passwords are not copied" in said


def test_a_spreadsheet_may_have_a_title_semicolons_and_passwords(imported):
    text = 'Rack 4;;;\n\nHost Name;IP Address;Password;Owner\nWeb-1; 10.0.0.1 ;"s3cret;x";\n;;;\n'
    [node], said = imported("rack.csv", text, "-n", "fleet")
    assert node["metadata"]["namespace"] == "fleet"
    assert node["spec"] == {"ip": "10.0.0.1", "hostname": "Web-1", **LOGIN}
    assert "ignored the columns Owner" in said


def test_a_group_narrows_the_hosts(imported):
    nodes, _ = imported("a.csv", "ip,group\n10.0.0.1,db\n10.0.0.2,web\n", "--group=web")
    assert [node["spec"]["ip"] for node in nodes] == ["10.0.0.2"]


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.txt", "10.0.0.9-10.0.0.1", "a.txt:1: 10.0.0.9-10.0.0.1 ends before it begins"),
        ("a.txt", "10.0.0.0/8", "give at most 10,000"),
        ("a.txt", "10.0.0.0/19 10.1.0.0/19 " * 1000, "over 10,000 hosts"),
        ("a.txt", "10.0.0.1 s3cret", "a.txt:1: an entry is not an IPv4 address"),
        ("a.txt", "root:s3cret@10.0.0.1", "seems to have a password"),
        ("a.txt", "10.0.0.1:s3cret", "port is not a port"),
        ("a.xlsx", b"PK\3\4\0\0\xff\xfe\x81" * 9, "is not text"),
        ("a.txt", "```\n10.0.0.1\n```", "a.txt:1 has a Markdown fence"),
        ("a.ini", "10.0.0.1 ANSIBLE_PORT=2222", "write it in lower case"),
        ("a.txt", "", "lists no worker"),
        ("a.csv", "10.0.0.1,root,s3cret", "has no header"),
        ("a.csv", "ip,user,password\n10.0.0.1,s3cret", "a.csv:2 has 2 cells and the header 3"),
        ("a.csv", "ip,password,user\n10.0.0.1,x,s3cret,root", "has 4 cells"),
        ("a.csv", 'ip,notes\n10.0.0.1,"2U 19\n10.0.0.2,x\n', "a.csv:2 has a quote that does not"),
        ("a.csv", 'ip,notes\n\n10.0.0.1,"2U\n10.0.0.2,19"\n', "a.csv:3 opens a quote"),
        ("a.txt", "10.0.0.0/28", "10.0.0.0/28 is a network, where a password could reach"),
        ("a.csv", "ip,user\n10.0.0.1,a\n10.0.0.1,b", "both have 10.0.0.1"),
        ("a.csv", "ip,name\n10.0.0.1,a\n10.0.0.2,A", "would both be BKENode a"),
        ("a.ini", "[w]\n10.[0:255].[0:255].1", "a.ini:2 has a range of over 10,000"),
        ("a.ini", "[w]\n10.0.0.[9:1]", "ends before it begins"),
        ("a.ini", "[w]\n10.0.0.1 ansible_password s3cret", "Ansible cannot read all of"),
        ("a.ini", "[workers]\nweb.example", "host web.example has no plain IPv4 address"),
        ("a.ini", '[workers]\nw ansible_host=\'{{ lookup("pipe", "id") }}\'', "is a template"),
        ("a.yaml", "all:\n  hosts: {a: [s3cret\n", "is not valid YAML"),
        ("a.yaml", "kind: Secret", "has a format that is not known"),
        (
            "cluster.yml",
            "nodes:\n- {address: 10.0.0.1, role: [worker]}",
            "format that is not known",
        ),
        (
            "a.csv",
            "ip,role\n10.0.0.1,worker\n10.0.0.2,\n",
            "a.csv:3 has no role, and follows a worker",
        ),
    ],
    ids=lambda value: str(value)[:40],
)
def test_what_is_ambiguous_is_refused_by_its_cause(imported, name, text, said):
    nodes, error = imported(name, text)
    assert not nodes and said in error


def test_hosts_that_differ_make_no_pool(imported):
    _, error = imported("a.csv", "ip,user\n10.0.0.1,a\n10.0.0.2,b\n", "--pool=p")
    assert "differ in username" in error


def specs(nodes):
    """Each BKENode's spec by its name, without the Secret that all of them have."""
    assert all(node["spec"].pop("credentialsSecretRef") == {"name": "login"} for node in nodes)
    return {node["metadata"]["name"]: node["spec"] for node in nodes}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def k0sctl(*hosts):
    return yaml.dump({"apiVersion": "k0sctl.k0sproject.io/v1beta1", "spec": {"hosts": [*hosts]}})


def test_kubespray_gives_its_workers_alone_with_the_variables_of_its_own_group(imported, tmp_path):
    write(tmp_path / "group_vars/k8s_cluster/a.yml", "ansible_user: ops\nnode_labels: {row: b}")
    nodes, said = imported(
        "inventory.ini",
        "[all]\nfirst ip=10.0.0.2\nw1 ip=10.0.0.3 ansible_host=10.9.0.3 kubelet_max_pods=50\n"
        "rr ip=10.0.0.4\nnas ip=10.0.0.5\nbastion ansible_host=10.9.0.1 ansible_user=gate\n"
        "[kube_control_plane]\nfirst\n[kube_node]\nw1\n[calico_rr]\nrr\n",
        "--bastion-credentials=gate",
    )
    gate = {"host": "10.9.0.1", "port": "22", "username": "gate"}
    assert specs(nodes) == {
        "w1": {
            "ip": "10.0.0.3",
            "sshAddress": "10.9.0.3",
            "username": "ops",
            "labels": [{"key": "row", "value": "b"}],
            "bastion": gate | {"credentialsSecretRef": {"name": "gate"}},
        }
    }
    assert said.splitlines() == [
        "note: left out the masters: first",
        "note: left out what the file calls no worker: rr, nas",
        "note: left out the bastion and this machine: bastion",
        "note: not carried over for w1: kubelet_max_pods",
    ]


def test_rke2_gives_its_agents_whatever_is_encrypted_beside_them(imported):
    nodes, said = imported(
        "hosts.yml",
        """
rke2_servers: {hosts: {s1: {ansible_host: 10.0.0.2}}}
rke2_agents:
  hosts:
    10.9.0.3: {node_ip: 10.0.0.3, node_name: a1}
    a2: {ansible_host: 10.0.0.4, rke2_type: master}
  vars:
    token: !vault |
      $ANSIBLE_VAULT;1.1;AES256
      6162
""",
    )
    assert specs(nodes) == {"a1": {"ip": "10.0.0.3", "sshAddress": "10.9.0.3", "hostname": "a1"}}
    assert "the masters: s1, a2" in said and "not carried over for a1: token" in said


def test_a_jump_host_becomes_the_bastion_or_is_named(imported):
    arguments = {
        "a": "-J gate@10.9.0.1:2200",
        "b": "-o ProxyJump=gate.example",
        "c": '-o ProxyCommand="ssh -q -W %h:%p -p 2200 gate@10.9.0.1"',
        "d": "-J one,two",
    }
    hosts = {
        name: {
            "ansible_host": f"10.0.0.{n}",
            "ansible_user": "ops",
            "ansible_ssh_common_args": text,
        }
        for n, (name, text) in enumerate(arguments.items(), 1)
    }
    nodes, said = imported("hosts.yaml", yaml.dump({"workers": {"hosts": hosts}}))
    gate = {"host": "10.9.0.1", "port": "2200", "username": "gate", **LOGIN}
    named = {"host": "gate.example", "port": "22", "username": "ops", **LOGIN}
    assert [node["spec"].get("bastion") for node in nodes] == [gate, named, gate, None]
    assert "for d: ansible_ssh_common_args (add its jump host as spec.bastion)" in said


def test_only_the_chosen_hosts_variables_matter(imported, tmp_path, monkeypatch):
    write(tmp_path / "password", "open")
    write(vault := tmp_path / "group_vars/c.yml", "ansible_user: ops\nansible_password: s3cret")
    encrypt = ["vault", "encrypt", "--vault-password-file", tmp_path / "password", vault]
    subprocess.run(
        [sys.executable, "-m", "ansible", *encrypt], input=b"", capture_output=True, check=True
    )
    text = "[a]\n10.0.0.1\n[b]\n10.0.0.2\n[b:vars]\nansible_user={{ me }}\n[c]\n10.0.0.3\n"
    nodes, said = imported("hosts.ini", text, "--group=a")
    assert specs(nodes) == {"node-10-0-0-1": {"ip": "10.0.0.1"}}
    assert "left out the other groups: 10.0.0.2, 10.0.0.3" in said
    assert "set ANSIBLE_VAULT_PASSWORD_FILE" in imported("hosts.ini", text, "--group=c")[1]
    monkeypatch.setenv("ANSIBLE_VAULT_PASSWORD_FILE", str(tmp_path / "password"))
    [node], _ = imported("hosts.ini", text, "--group=c")
    assert node["spec"]["username"] == "ops"


def test_a_row_that_is_left_out_needs_no_address(imported):
    nodes, said = imported("a.csv", "name,ip,role\nw,10.0.0.1,worker\nlaser,dhcp,printer\n")
    assert specs(nodes) == {"w": {"ip": "10.0.0.1"}} and "calls no worker: laser" in said


def test_k0sctl_keeps_addresses_bastions_and_flags_and_names_the_rest(imported):
    kubelet = "--node-labels=disk=ssd --register-with-taints=db:NoSchedule --max-pods 50 --v=4"
    nodes, said = imported(
        "k0sctl.yaml",
        k0sctl(
            {"role": "controller+worker", "ssh": {"address": "10.0.0.1"}, "installFlags": ["'"]},
            {"role": "worker", "ssh": {"address": "10.0.0.2"}, "reset": True},
            {
                "role": "worker",
                "hostname": "w",
                "privateAddress": "10.0.0.3",
                "environment": {"TOKEN": "s3cret"},
                "ssh": {"address": "10.9.0.3", "keyPath": "id", "bastion": {"address": "10.9.0.1"}},
                "installFlags": ["--debug", "--labels a=b", f'--kubelet-extra-args "{kubelet}"'],
            },
            {"role": "worker", "privateAddress": "10.0.0.4", "ssh": {"address": "w.example"}},
        ),
    )
    assert specs(nodes) == {
        "w": {
            "ip": "10.0.0.3",
            "sshAddress": "10.9.0.3",
            "hostname": "w",
            "bastion": {"host": "10.9.0.1", "port": "22", "username": "root", **LOGIN},
            "labels": [{"key": "a", "value": "b"}, {"key": "disk", "value": "ssd"}],
            "taints": [{"key": "db", "effect": "NoSchedule"}],
            "kubelet": {"merge": True, "extraArgs": {"max-pods": "50"}},
        },
        "node-10-0-0-4": {"ip": "10.0.0.4"},
    }
    assert "the masters: 10.0.0.1" in said and "to be reset: 10.0.0.2" in said
    assert "for w: --debug, ssh.keyPath, the kubelet's --v\n" in said and "environment" in said
    assert "for 10.0.0.4: ssh.address (no IPv4 address" in said


@pytest.mark.parametrize(
    ("heading", "master", "worker"),
    [("k8s role", "master", "worker"), ("Funktion", "Control Plane", "Worker")],
)
def test_roles_are_found_under_any_heading(imported, heading, master, worker):
    nodes, _ = imported("a.csv", f"name,ip,{heading}\nm,10.0.0.1,{master}\nw,10.0.0.2,{worker}\n")
    assert specs(nodes) == {"w": {"ip": "10.0.0.2"}}


def test_a_column_may_mark_the_masters(imported):
    text = "name,ip,is master\nm,10.0.0.1,yes\nw,10.0.0.2,no\n"
    assert "choose with --group" in imported("a.csv", text)[1]
    assert list(specs(imported("a.csv", text, "--group=all")[0])) == ["w"]


def test_a_cell_may_have_several_lines_and_a_row_may_be_a_comment(imported):
    text = 'ip,ssh address,notes\n10.0.0.1,10.9.0.1,"was\n10.0.0.9" \n#10.0.0.2,,\n'
    nodes, said = imported("a.csv", text)
    assert specs(nodes) == {"node-10-0-0-1": {"ip": "10.0.0.1", "sshAddress": "10.9.0.1"}}
    assert "comments with an address" in said and "a.csv:4" in said
    assert "an SSH address of its own" in imported("a.csv", text, "--pool=p")[1]


@pytest.mark.parametrize(
    ("encoding", "header", "note"),
    [
        ("utf-16", "name,ip,notes", "Büro"),
        ("cp1252", "name,ip,notes", "Büro, 2. Étage"),
        ("cp1251", "name,ip,notes", "стойка номер два"),
        ("gbk", "name,IP地址,备注", "二楼机房的服务器"),
    ],
)
def test_a_file_is_read_as_windows_saves_it(imported, encoding, header, note):
    nodes, _ = imported("a.csv", f'{header}\r\nw,10.0.0.1,"{note}"\r\n'.encode(encoding))
    assert specs(nodes) == {"w": {"ip": "10.0.0.1"}}


def test_a_pool_keeps_a_network_apart_from_the_hosts_that_are_listed(imported):
    [pool], said = imported("a.txt", "10.0.1.0/29\n10.0.0.1 - 10.0.0.2, 10.0.0.4/32", "--pool=p")
    assert pool["spec"]["addresses"] == ["10.0.0.1", "10.0.0.2", "10.0.0.4", "10.0.1.0/29"]
    assert "must hold a key" in said
    text = "ip,role\n10.0.1.0/29,worker\n10.0.1.1,master\n"
    assert "holds a host that is left out" in imported("a.csv", text, "--pool=p")[1]


def test_a_line_break_in_the_first_cell_is_no_open_quote(imported):
    nodes, _ = imported("a.csv", 'name,ip\n"web\n1",10.0.0.1\n')
    assert specs(nodes) == {"web-1": {"ip": "10.0.0.1"}}


KUBEKEY = """
apiVersion: kubekey.kubesphere.io/v1alpha2
spec:
  hosts:
  - {name: M1, address: 10.0.0.2}
  - {name: Node1, address: 203.0.113.1, internalAddress: "10.0.0.11,fd00::1", password: s3cret}
  - {name: Node2, address: 10.0.0.12, labels: {disk: SSD}, privateKeyPath: ~/.ssh/id}
  roleGroups: {master: [M1], worker: [M1, "Node[1:2]"]}
"""


def test_kubekeys_hosts_keep_their_names_addresses_and_labels(imported):
    nodes, said = imported("config-sample.yaml", KUBEKEY)
    assert specs(nodes) == {
        "node1": {"ip": "10.0.0.11", "sshAddress": "203.0.113.1", "hostname": "node1"},
        "node2": {
            "ip": "10.0.0.12",
            "hostname": "node2",
            "labels": [{"key": "disk", "value": "SSD"}],
        },
    }
    assert "left out the masters: M1" in said and "privateKeyPath" in said


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("master: [M1]", "master: [m1]", "has m1, which spec.hosts lacks"),
        ("[1:2]", "[1:999999999]", "has Node3, which spec.hosts lacks"),
        ("[1:2]", "[2:1]", "ends before it begins"),
        ("master: [M1]", "master: M1", "not a list of hosts"),
        ("roleGroups", "rolegroups", "has no spec.roleGroups"),
    ],
)
def test_kubekeys_roles_are_never_guessed(imported, old, new, said):
    nodes, error = imported("config-sample.yaml", KUBEKEY.replace(old, new))
    assert not nodes and said in error


def test_groups_become_labels_on_request_and_are_named_otherwise(imported):
    text = "[kube_node]\nw1 ip=10.0.0.1\nw2 ip=10.0.0.2\n[rack1]\nw1\n[ceph_osd]\nw1\n"
    assert "the groups ceph_osd and rack1 are not" in imported("a.ini", text)[1].replace(
        ", r", " and r"
    )
    labelled = specs(imported("a.ini", text, "--label-groups")[0])
    labels = [{"key": group, "value": "true"} for group in ("ceph_osd", "rack1")]
    assert labelled == {"w1": {"ip": "10.0.0.1", "labels": labels}, "w2": {"ip": "10.0.0.2"}}


def test_a_setting_that_matters_is_not_buried_among_a_hundred_others(imported):
    many = "".join(f"app_{number}=1\n" for number in range(100))
    _, said = imported("a.ini", f"[workers]\n10.0.0.1\n[all:vars]\n{many}kubelet_max_pods=50\n")
    assert said.splitlines()[0].endswith(": kubelet_max_pods") and "app_99" in said.splitlines()[-1]


def test_a_host_is_named_like_its_node(imported):
    nodes, _ = imported("a.ini", "[workers]\nalias ip=10.0.0.1 kube_override_hostname=w1\n")
    assert specs(nodes) == {"w1": {"ip": "10.0.0.1", "hostname": "w1"}}
