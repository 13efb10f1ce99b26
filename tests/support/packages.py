"""Package repositories on a sandbox host's own disk."""

import shlex

from bke_operator.sandbox.supply import debian, systems
from tests.support.machine import Machine

_CONTROL = "Package: {}\nVersion: {}\nArchitecture: all\nMaintainer: none\nDescription: test\n"
_INDEX = """
cd /srv/{suite}
for deb in *.deb; do
  dpkg-deb -f $deb; echo "Filename: ./$deb"; echo "Size: $(stat -c %s $deb)"
  echo "SHA256: $(sha256sum <$deb | cut -c 1-64)"; echo
done >Packages
printf 'Label: {suite}\\nDate: %s\\nSHA256:\\n %s %s Packages\\n' "$(date -Ru)" \\
  $(sha256sum <Packages | cut -c 1-64) $(stat -c %s Packages) >Release
rm -f /etc/apt/sources.list
echo 'deb [trusted=yes] copy:/srv/{suite} ./' >/etc/apt/sources.list.d/{suite}.list
"""
SLOW = "touch /run/installing; while [ -e /run/hold ]; do sleep 0.1; done; echo done >>/installed"


def deb(name: str, version: str, fill: str = ":", postinst: str = "", suite: str = "main") -> str:
    """A script that publishes a package. The script `fill` runs in the folder of its files."""
    script = shlex.quote(f"#!/bin/sh\nset -e\n{postinst}\n")
    return f"""
    cd $(mktemp -d); mkdir -p DEBIAN /srv/{suite}; chmod 755 .
    printf %s {shlex.quote(_CONTROL.format(name, version))} >DEBIAN/control
    printf %s {script} >DEBIAN/postinst; chmod 755 DEBIAN/postinst
    {fill}
    dpkg-deb -Znone -b . /srv/{suite}/{name}_{version}.deb >/dev/null; rm -r "$PWD"
    {_INDEX.format(suite=suite)}
    """


def installed(host: Machine, *names: str) -> list[str]:
    """Their versions."""
    return [host.sh(f"dpkg-query -W -f '${{Version}}' {name}").stdout for name in names]


def rpm(name: str, version: str, pre: str = "") -> str:
    """A script that publishes a package for dnf."""
    head = (
        f"Name: {name}\nVersion: {version}\nRelease: 1\nSummary: t\nLicense: t\nBuildArch: noarch"
    )
    spec = shlex.quote(f"{head}\nAutoReqProv: no\n%description\n%pre -p <lua>\n{pre}\n%files\n")
    return f"""
    printf %s {spec} >/tmp/spec; rpmbuild --quiet -bb -D '_rpmdir /srv/rpms' /tmp/spec
    createrepo_c -q /srv/rpms
    """


def make_like_rhel(lab, host: Machine) -> None:
    """Give it Debian's own build of dnf, and the name of a system that uses that."""
    cache, names = lab.sandbox.cache, ("dnf", "rpm", "createrepo-c")
    files = debian.additions(cache, systems.container_root(cache), debian.OLD_STABLE, names)
    with files.open("rb") as archive:
        assert not host.popen("tar -x --keep-directory-symlink -C /", stdin=archive).wait()
    host.sh("""
        ldconfig; mkdir -p /etc/rpm /etc/yum.repos.d /etc/dnf/vars /srv/rpms
        sed -i --follow-symlinks 's/^ID=.*/ID=rocky/' /etc/os-release
        echo '%_dbpath /var/lib/rpm' >/etc/rpm/macros; echo 9 >/etc/dnf/vars/releasever
    """)
    host.write(
        "/etc/yum.repos.d/local.repo", "[local]\nname=local\nbaseurl=file:///srv/rpms\ngpgcheck=0\n"
    )
