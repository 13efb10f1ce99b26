"""What the sandbox takes from Debian: single packages, and whole systems."""

import os
import re
import shutil
import subprocess
import tempfile
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bke_operator.api.errors import Error
from bke_operator.sandbox.local.commands import ADMIN_PATH, failure, find_tool, run, tool
from bke_operator.sandbox.supply.cache import Cache, fingerprint

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
MIRROR_VARIABLE = "BKE_SANDBOX_DEBIAN_MIRROR"

OLD_STABLE, STABLE = "bookworm", "trixie"


@dataclass(frozen=True)
class Package:
    """An unpacked Debian package."""

    root: Path

    @property
    def version(self) -> str:
        """The upstream release, such as `v1.7.24`."""
        return (self.root / "version").read_text()


def available() -> bool:
    """Tell whether this machine can fetch and verify Debian's packages."""
    return KEYRING.exists() and all(map(find_tool, ("apt-get", "dpkg-deb", "debootstrap")))


def mirror() -> str:
    """Return the mirror that the user chose, or else the one that debootstrap would use."""
    if not KEYRING.exists():
        raise Error("Debian's keys are missing: run `apt-get install debian-archive-keyring`")
    if chosen := os.environ.get(MIRROR_VARIABLE):
        return chosen
    script = Path(tool("debootstrap", "debootstrap")).read_text()
    if default := re.search(r'^DEF_MIRROR="(.+)"$', script, re.MULTILINE):
        return default[1]
    raise Error(f"cannot tell debootstrap's default mirror: set {MIRROR_VARIABLE} to its URL")


def package(cache: Cache, name: str, suite: str) -> Package:
    """Download and unpack one package. It needs no root and leaves the machine's apt alone."""

    def build(target: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            apt = _private_apt(Path(scratch), suite)
            run([*apt, "update", "--error-on=any"])
            run([*apt, "download", name], cwd=Path(scratch))
            (archive,) = Path(scratch).glob("*.deb")
            run(["dpkg-deb", "--extract", archive, target])
            version = run(["dpkg-deb", "--field", archive, "Version"])
        upstream = re.split(r"[^\d.]", version.split(":")[-1])[0]
        (target / "version").write_text(f"v{upstream}")

    return Package(cache.entry(f"{name}-{suite}", f"Downloading {name}", build))


def additions(cache: Cache, system: Path, suite: str, names: Sequence[str]) -> Path:
    """Return a tar file that adds these packages, with all they need, to a system of this suite."""

    def build(target: Path) -> None:
        with tempfile.TemporaryDirectory() as folder:
            apt = _private_apt(scratch := Path(folder), suite)
            shutil.copy(system / "var/lib/dpkg/status", scratch / "status")
            run([*apt, "update", "--error-on=any"])
            run([*apt, "install", "--download-only", "--no-install-recommends", *names])
            for archive in scratch.glob("archives/*.deb"):
                run(["dpkg-deb", "--extract", archive, scratch / "root"])
            run(["tar", "-cf", target / "files.tar", "-C", scratch / "root", "."])

    name = f"additions-{fingerprint(system.name, *names)}"
    return cache.entry(name, f"Downloading {', '.join(names)}", build) / "files.tar"


def _private_apt(state: Path, suite: str) -> list[str]:
    for folder in ("lists/partial", "archives/partial", "none"):
        (state / folder).mkdir(parents=True)
    (state / "status").touch()
    (state / "sources.list").write_text(f"deb [signed-by={KEYRING}] {mirror()} {suite} main\n")
    options = {
        "Dir::Cache": state,
        "Dir::State": state,
        "Dir::State::status": state / "status",
        "Dir::Etc::sourcelist": state / "sources.list",
        "Dir::Etc::sourceparts": state / "none",
        "Dir::Etc::preferencesparts": state / "none",
        "Acquire::Languages": "none",
        "Acquire::Retries": 3,
        "APT::Sandbox::User": "root",  # apt's own user may not enter the scratch folder
    }
    return [tool("apt-get", "apt"), "-qq", *(f"-o{k}={v}" for k, v in options.items())]


def bootstrap(cache: Cache, suite: str, packages: Sequence[str]) -> Path:
    """Return a root file system with these packages."""

    def build(target: Path) -> None:
        argv = [
            # In namespaces that die with this process, its mounts and children cannot be left.
            *(tool("setpriv", "util-linux"), "--pdeathsig=KILL"),
            *(tool("unshare", "util-linux"), "--mount", "--pid", "--kill-child", "--mount-proc"),
            *(tool("debootstrap", "debootstrap"), "--variant=minbase", f"--keyring={KEYRING}"),
            *(f"--include={','.join(packages)}", suite, str(target), mirror()),
        ]
        env = {**os.environ, "PATH": f"{ADMIN_PATH}:/usr/bin:/bin"}
        last_lines: deque[str] = deque(maxlen=20)
        with subprocess.Popen(
            argv, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, umask=0o022
        ) as child:
            for line in child.stdout or ():
                last_lines.append(line)
                cache.progress.detail(line.removeprefix("I: ").strip())
        if child.returncode:
            raise failure(argv, child.returncode, "".join(last_lines))
        target.chmod(0o755)
        shutil.rmtree(target / "var/cache/apt")
        shutil.rmtree(target / "var/lib/apt/lists")

    name = f"{suite}-{fingerprint(*packages)}"
    return cache.entry(name, "Installing Debian for the hosts (once; a few minutes)", build)
