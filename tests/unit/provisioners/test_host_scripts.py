"""Parts of the hosts' scripts that touch nothing but the folder that they are given."""

import os
import re
import subprocess
from pathlib import Path

import pytest

import bke_operator
from bke_operator.provisioners.ssh.transport.shell import assignments, source

SCRIPTS = Path(bke_operator.__file__).parent / "provisioners/ssh/scripts"


def sh(folder, script):
    (folder / "journal").touch()
    names = assignments(owner="us") + source("limits", "record") + assignments(state=folder)
    path = {"PATH": f"{folder}:{os.environ['PATH']}"}
    argv = ["sh", "-euc", f"exec 8>&1\n{names}{source('undo', 'previous', 'busy')}{script}"]
    done = subprocess.run(argv, cwd=folder, env=path, capture_output=True, text=True)
    (folder / "journal").unlink()
    return done


def test_a_command_that_runs_out_of_time_is_named_wherever_its_output_goes(tmp_path):
    done = sh(tmp_path, "within 0.1 sleep 30 >/dev/null 2>&1 || echo $?; within 9 false || echo $?")
    assert done.stdout == "`sleep 30` did not end within 0.1 s\n124\n1\n"


@pytest.mark.parametrize("shell", ["dash", "bash"])
def test_a_watcher_that_outlives_its_command_holds_up_nobody(tmp_path, shell):
    (tmp_path / "sleep").write_text("#!/bin/sh\nexec cat gate\n")  # a second that never ends
    (tmp_path / "sleep").chmod(0o755)
    os.mkfifo(tmp_path / "gate")
    script = f'PATH=.:$PATH\n{source("watch")}echo "$(watched true echo done 2>&1 8>&1)"'
    with subprocess.Popen([shell, "-ec", script], cwd=tmp_path, stdout=subprocess.PIPE) as running:
        try:
            assert running.wait(20) == 0
        finally:
            (tmp_path / "gate").write_text("")
        assert running.stdout.read() == b"done\n"


def test_a_limit_does_not_make_a_missing_program_look_present(tmp_path):
    assert sh(tmp_path, "PATH=/nowhere:/usr/bin; has sh; PATH=/nowhere; ! has ctr").returncode == 0


def test_kubeadm_never_runs_without_a_limit_or_a_watcher():
    lines = (line for path in SCRIPTS.glob("*.sh") for line in path.read_text().splitlines())
    calls = [
        line for line in lines if re.search(r'kubeadm"? (join|reset|upgrade)', line.split("#")[0])
    ]
    assert len(calls) > 3
    assert [call for call in calls if not re.search(r"\b(within \d+|watched) ", call)] == []


@pytest.mark.parametrize("mode", [0o644, 0o755])
def test_a_roll_back_only_renames_and_can_be_repeated(tmp_path, mode):
    (file := tmp_path / "file").write_text("old")
    file.chmod(mode)
    script = f"keep_previous {file} absent; echo new >new; mv new file"
    assert sh(tmp_path, script).returncode == 0
    kept = (tmp_path / ".file.bke-old").stat().st_ino
    done = sh(tmp_path, "put_back_previous :; put_back_previous echo restart; drop_previous")
    assert (done.stdout, file.read_text(), file.stat().st_ino) == ("restart\n", "old", kept)
    assert list(tmp_path.iterdir()) == [file]


def test_the_copies_that_the_first_release_kept_are_put_back(tmp_path):
    (file := tmp_path / "file").write_text("old")
    script = f"install -D file previous{file}; echo new >file; put_back_previous :"
    assert sh(tmp_path, f"{script}; drop_previous").returncode == 0
    assert (file.read_text(), list(tmp_path.iterdir())) == ("old", [file])


@pytest.mark.parametrize(
    ("said", "answer"),
    [
        ("Reboot is required to fully utilize these updates.", "yes\n"),
        ("Reboot should not be necessary.", "no\n"),
        ("No such command: needs-restarting.", ""),
    ],
)
@pytest.mark.skipif(Path("/run/reboot-required").exists(), reason="this machine asks for a reboot")
def test_dnf_is_asked_about_a_reboot_and_its_silence_is_not_a_no(tmp_path, said, answer):
    (tmp_path / "dnf").write_text(
        f'#!/bin/sh\n[ "$3 $4" = "needs-restarting -r" ] && echo {said}\n'
    )
    (tmp_path / "dnf").chmod(0o755)
    assert sh(tmp_path, "reboot_required").stdout == answer


def test_an_immutable_file_is_named_with_the_remedy(tmp_path):
    (file := tmp_path / "file").write_text("old")
    if subprocess.run(["chattr", "+i", file], capture_output=True).returncode:
        pytest.skip("needs root, and a file system with attributes")
    try:
        done = sh(tmp_path, f"keep_previous {file}")
    finally:
        subprocess.run(["chattr", "-i", file], check=True)
    assert done.returncode and f"Run `chattr -ia {file}`" in done.stdout
    assert list(tmp_path.iterdir()) == [file]


def with_program(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    return assignments(spared="kubelet") + source("packages")


def test_a_package_manager_is_waited_for_while_systemd_does_not_answer(tmp_path):
    (tmp_path / "answers").write_text("active\n\ndeactivating\ninactive\nnever asked\n")
    systemctl = (
        'state=$(head -n 1 answers); sed -i 1d answers; [ -n "$state" ] && echo ActiveState=$state'
    )
    assert not sh(
        tmp_path, with_program(tmp_path, "systemctl", systemctl) + "await_packages"
    ).returncode
    assert (tmp_path / "answers").read_text() == "never asked\n"


CHECK_UPDATE = """
Security: kernel-core-5.14.0-2.el9.x86_64 is an installed security update
a-package-with-a-very-long-name-indeed.noarch
                       2-1.el9        appstream
openssl.x86_64         1:3.0.7-2.el9  baseos
Obsoleting Packages
new.noarch             1-1            baseos
    old.noarch         1-1            @baseos
"""


@pytest.mark.parametrize(("status", "said", "count"), [(100, CHECK_UPDATE, 2), (0, "", 0)])
def test_dnfs_updates_are_read_across_its_line_breaks(tmp_path, status, said, count):
    script = with_program(tmp_path, "dnf", f"echo '{said}'; exit {status}")
    done = sh(tmp_path, f"{script}manage=dnf; dnf_updates update")
    assert (done.returncode, done.stdout.splitlines()) == (
        0,
        [
            "update a-package-with-a-very-long-name-indeed.noarch 2-1.el9",
            "update openssl.x86_64 1:3.0.7-2.el9",
        ][:count],
    )


def test_a_rollback_restarts_every_unit_although_one_fails(tmp_path):
    (tmp_path / "previous").mkdir()
    for name in ("services", "active"):
        (tmp_path / "previous" / name).write_text("first\nssh\n")
    (tmp_path / "systemctl").write_text('#!/bin/sh\necho "$@" >>calls; [ "$*" != "restart first" ]')
    (tmp_path / "systemctl").chmod(0o755)
    services = source("services").removesuffix("require_ours\n")
    done = sh(tmp_path, f"cause_in() {{ :; }}\n{services}restart_changed back")
    assert done.returncode and "first does not start again" in done.stdout
    assert "restart ssh" in (tmp_path / "calls").read_text()
