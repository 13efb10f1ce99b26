# shellcheck shell=sh
# The host's own packages, with apt or dnf. Those named in $spared stay as they are.
: "${state:?}" "${spared:?}"
package_unit=bke-operator-packages
pins=/run/bke-operator-apt.preferences

package_manager() {
  if has dnf && ! grep -qsE '^ID(_LIKE)?=.*(debian|ubuntu)' /etc/os-release; then
    echo dnf
  elif has apt-get; then
    echo apt
  fi
}

# Sets $manager, and $manage to its command. A pin, unlike a hold, is nothing that the host keeps.
choose_manager() {
  manager=$(package_manager)
  case $manager in
    dnf) manage="dnf -y -q --exclude=$(echo "$spared" | tr ' ' ,)" ;;
    apt)
      printf 'Package: %s\nPin: version *\nPin-Priority: -1\n\n' "$spared" | cat - /etc/apt/preferences >"$pins.$$" 2>/dev/null || true
      mv "$pins.$$" "$pins"
      manage="apt-get -y -q -o Dir::Etc::Preferences=$pins -o DPkg::Lock::Timeout=600 -o Dpkg::Use-Pty=0"
      manage="$manage -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold"
      ;;
    *) fail "it has neither apt nor dnf." ;;
  esac
}

installed_among() {
  case $(package_manager) in
    dnf) for name; do ! rpm -q --whatprovides "$name" >/dev/null || echo "$name"; done ;;
    apt)
      # shellcheck disable=SC2016
      dpkg-query -W -f '${db:Status-Status} ${Package} ${Provides}\n' | sed -n 's/^installed //p' |
        tr -s ', ' '\n' | grep -xF "$(printf '%s\n' "$@")"
      ;;
  esac
}

# Only an answer counts. There is none while a package's script has systemd execute itself anew.
await_packages() {
  until systemctl show -p ActiveState "$package_unit" 2>/dev/null | grep -qxE 'ActiveState=(inactive|failed)'; do sleep 0.2; done
}

# uninterrupted COMMANDS [VARIABLE=VALUE]: as a service of its own, which outlasts this script, its time limit and
# its login. If they fail, prints the package manager's own words.
uninterrupted() {
  await_packages
  rm -f "$state/packages.done"
  put "$state/packages.sh" 600 "export DEBIAN_FRONTEND=noninteractive LC_ALL=C ${2:-}
{ $1; } >$state/packages.log 2>&1 && touch $state/packages.done
exit 0
"
  within 60 systemd-run -q --collect --unit="$package_unit" -p KillMode=process -p EnvironmentFile=-/etc/environment \
    sh "$state/packages.sh"
  await_packages
  [ ! -e "$state/packages.done" ] || return 0
  fail "$manager says: $(grep -vE '^(Get|Hit|Ign):|^\(Reading|^\s*$' "$state/packages.log" | tail -n 12 | tr -s '\n\r ' ' ')"
}

# A repository that fails is no reason to pass over the others.
refresh_packages() {
  choose_manager
  case $manager in
    dnf) uninterrupted "$manage makecache --refresh" ;;
    apt) uninterrupted "$manage update || ls /var/lib/apt/lists/*Packages* >/dev/null" ;;
  esac
}

# install_packages NAME...: its Pods may still run, so needrestart must restart no service.
install_packages() {
  refresh_packages
  case $manager in
    dnf) uninterrupted "$manage install $*" ;;
    apt) uninterrupted "$manage --no-remove --no-install-recommends -o APT::Cmd::Pattern-Only=1 install $*" NEEDRESTART_SUSPEND=1 ;;
  esac
}

# Prints what waits, for packages.py, by the lists that the host has.
# shellcheck disable=SC2086,SC2046 # lists of words
list_patches() {
  choose_manager
  if [ "$manager" = apt ]; then
    ls /var/lib/apt/lists/*Packages* >/dev/null 2>&1 || fail "apt has no package lists."
    said=$(within 100 $manage -s --with-new-pkgs upgrade 2>&1 </dev/null) || fail "apt says: $(echo "$said" | tail -n 3)"
    echo "$said" | grep -E '^(Inst|Conf) ' || true
    fixed_for_security $(echo "$said" | sed -n 's/^Inst \([^ ]*\) \[.*/\1/p')
    return
  fi
  dnf_updates update
  dnf_updates security --security
  rpm -qa --qf 'installed %{NAME}.%{ARCH} %{EVR}\n' | sort -V
}

# dnf_updates KIND OPTION...: unlike repoquery, check-update heeds the repositories' priorities,
# and the advisories that are installed already. It breaks the line after a long name.
# shellcheck disable=SC2086
dnf_updates() {
  kind=$1
  shift
  said=$(LC_ALL=C && export LC_ALL && within 100 $manage -C check-update "$@" </dev/null) || [ $? = 100 ] || fail "dnf cannot list the updates."
  echo "$said" | sed '/^Obsoleting/,$d; /^Security:/d' | tr -s ' \n' '\n' | grep . | paste -d ' ' - - - |
    sed "s/ [^ ]*\$//; s/^/$kind /"
}

# A later version from another archive hides that it includes a security update.
fixed_for_security() {
  [ $# != 0 ] || return 0
  apt-cache madison "$@" | grep -i '|.*|.*security.* Packages$' | while read -r name _ version _; do
    ! dpkg --compare-versions "$version" gt "$(dpkg-query -W -f '${Version}' "$name")" || echo "Secures $name"
  done
}

# upgrade_packages download|install NAME...
upgrade_packages() {
  choose_manager
  step=$1
  shift
  case $manager,$step in
    dnf,download) uninterrupted "$manage upgrade --downloadonly $*" ;;
    dnf,install) uninterrupted "$manage upgrade $*" ;;
    apt,download) uninterrupted "$manage --no-remove --only-upgrade --download-only install $*" ;;
    # The first finishes what a power cut may have left. If it fails, a newer version may not.
    # needrestart comes afterwards, or it would restart the installation itself.
    apt,install)
      uninterrupted "dpkg --force-confdef --force-confold --configure -a; $manage --no-remove --only-upgrade install $*" \
        NEEDRESTART_SUSPEND=1
      ! has needrestart || within 600 needrestart -r a </dev/null >/dev/null 2>&1 9>&- || true
      ;;
  esac
}
