# shellcheck shell=sh
# The host's own packages, with apt or dnf. Those in $spared and $excluded stay as they are, and
# apt takes a new one in its version in $preferred.
: "${state:?}" "${spared:?}" "${newline:?}"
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
    dnf) manage="dnf -y -q --setopt=*.skip_if_unavailable=1 --exclude=$(echo "$spared${excluded:+ $excluded}" | tr ' ' ,)" ;;
    apt)
      {
        printf 'Package: %s\nPin: version *\nPin-Priority: -1\n\n' "$spared ${excluded:-}"
        echo "${preferred:-}" | tr ' ' '\n' | sed -n 's/\(.*\)=\(.*\)/Package: \1\nPin: version \2\nPin-Priority: 991\n/p'
        cat /etc/apt/preferences 2>/dev/null || true
      } >"$pins.$$"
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

installed_version() {
  case $(package_manager) in
    dnf) rpm -q --qf '%{EVR}\n' "$1" | grep -v ' ' | sort -V | tail -n 1 ;;
    apt)
      # shellcheck disable=SC2016
      dpkg-query -W -f '${db:Status-Status} ${Version}\n' "$1" 2>/dev/null | sed -n 's/^installed //p' | head -n 1
      ;;
  esac
}

# Only an answer counts. There is none while a package's script has systemd execute itself anew.
await_packages() {
  while :; do
    unit_is=$(systemctl show -p ActiveState -p MainPID "$package_unit" 2>/dev/null) || true
    case $unit_is in
      *ActiveState=inactive* | *ActiveState=failed*) return 0 ;;
      *MainPID=[1-9]*)
        unit_is=${unit_is#*MainPID=}
        tail -f -s 0.02 --pid="${unit_is%%"$newline"*}" /dev/null || sleep 0.2
        ;;
      *) sleep 0.05 ;;
    esac
  done
}

# uninterrupted COMMANDS [VARIABLE=VALUE]: as a service of its own, which outlasts this script, its time limit and
# its login. If they fail, prints the package manager's own words. apt waits only for dpkg's lock
# by itself, so the commands are repeated for ten minutes while another of its locks is taken.
uninterrupted() {
  await_packages
  rm -f "$state/packages.done"
  put "$state/packages.sh" 600 "export DEBIAN_FRONTEND=noninteractive LC_ALL=C ${2:-}
set -f
for _ in \$(seq 600); do
  { $1; } >$state/packages.log 2>&1 && touch $state/packages.done
  grep -qE '^E: Could not get lock .*/(lists|archives)/lock' $state/packages.log || break
  rm -f $state/packages.done
  sleep 1
done
exit 0
"
  within 60 systemd-run -q --collect --unit="$package_unit" -p KillMode=process -p EnvironmentFile=-/etc/environment \
    sh "$state/packages.sh"
  [ -z "${only_counts:-}" ] || flock -u 9 # a slow mirror holds up no other work
  await_packages
  [ ! -e "$state/packages.done" ] || return 0
  cp "$state/packages.log" "$state/packages.failed.log" # the next count of updates replaces the log
  fail "$manager says: $(grep -vE '^(Get|Hit|Ign):|^\(Reading|^\s*$' "$state/packages.log" | tail -n 12 | tr -s '\n\r ' ' ')"
}

# A repository that fails is no reason to pass over the others. packages.unreached names it.
refresh_packages() {
  choose_manager
  case $manager in
    dnf) uninterrupted "$manage makecache --refresh" ;;
    apt) uninterrupted "$manage -o Acquire::Retries=1 update || ls /var/lib/apt/lists/*Packages* >/dev/null" ;;
  esac
  sed -nE "s/^Err:[0-9]+ ([^ ]+).*/\\1/p; s/.*Failed to download metadata for repo '([^']+)'.*/\\1/p" "$state/packages.log" |
    sort -u >"$state/packages.unreached"
}

# refresh_older_than SECONDS
refresh_older_than() {
  last=$(stat -c %Y "$state/packages.unreached" 2>/dev/null) || last=0
  age=$(($(date +%s) - last))
  [ "$age" -ge "$1" ] || [ "$age" -lt 0 ] || return 0
  [ "$1" = 0 ] || only_counts=yes
  refresh_packages
}

# It finishes what a kill or a power cut has left. If that fails, a newer version may not.
finish_dpkg='dpkg --force-confdef --force-confold --configure -a'

is_interrupted() { [ -n "$(ls /var/lib/dpkg/updates 2>/dev/null)" ]; }

# install_packages NAME[=VERSION]...: its Pods may still run, so needrestart must restart no service.
install_packages() {
  refresh_packages
  case $manager in
    dnf) uninterrupted "$manage install $(echo "$*" | tr '=' '-')" ;;
    apt)
      first=
      ! is_interrupted || first="$finish_dpkg;"
      uninterrupted "$first $manage --no-remove --no-install-recommends --allow-downgrades -o APT::Cmd::Pattern-Only=1 install $*" NEEDRESTART_SUSPEND=1
      ;;
  esac
}

# It fails if another package needs this one, since apt and dnf would remove that as well.
remove_package() {
  choose_manager
  case $manager in
    dnf) uninterrupted "rpm -e --test $1 && $manage --noautoremove remove $1" ;;
    apt)
      said=$(dpkg --no-act --remove "$1" 2>&1) || fail "$1 cannot be removed: $(echo "$said" | grep -m 3 'depends on\|essential' || echo "$said" | tail -n 3)"
      uninterrupted "$manage -o APT::Get::AutomaticRemove=0 remove $1" NEEDRESTART_SUSPEND=1
      ;;
  esac
}

# Prints what it has and what waits, for packages.py, by the lists that the host has.
# shellcheck disable=SC2086,SC2046,SC2016 # lists of words
list_patches() {
  choose_manager
  echo "system $manager $(os_release ID) $(os_release VERSION_ID | cut -d . -f 1) $(host_arch)"
  [ ! -e "$state/packages.unreached" ] || sed 's/^/unreached /' "$state/packages.unreached"
  if [ "$manager" = apt ]; then
    ls /var/lib/apt/lists/*Packages* >/dev/null 2>&1 || fail "apt has no package lists."
    said=$(within 100 $manage -s --with-new-pkgs upgrade 2>&1 </dev/null) || fail "apt says: $(echo "$said" | tail -n 3)"
    echo "$said" | grep -E '^(Inst|Conf) ' || true
    fixed_for_security $(echo "$said" | sed -n 's/^Inst \([^ ]*\) \[.*/\1/p')
    native="s/:\($(dpkg --print-architecture)\|all\) / /"
    within 100 apt list --upgradable 2>/dev/null </dev/null | sed -n 's|^\([^/]*\)/[^ ]* \([^ ]*\) \([^ ]*\) .*|newest \1:\3 \2|p' | sed "$native"
    dpkg-query -W -f '${db:Status-Status} ${Package}:${Architecture} ${Version}\n' | grep '^installed ' | sed "$native"
    return
  fi
  dnf_updates update
  dnf_updates security --security
  dnf_updates newest --disableexcludes=all --disableplugin=versionlock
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

# dnf passes over a version that it does not find.
# shellcheck disable=SC2086
require_offered() {
  offered=$(within 100 $manage -C repoquery --qf '%{name}-%{evr}.%{arch}\n' "$@" </dev/null)
  for each; do
    echo "$offered" | grep -qxF "$each" || fail "no repository has $each."
  done
}

# upgrade_packages download|install NAME[=VERSION]...
# shellcheck disable=SC2046
upgrade_packages() {
  choose_manager
  step=$1
  shift
  [ "$manager" = apt ] || set -- $(printf '%s\n' "$@" | sed -E 's/^(.*)\.([^.=]+)=(0:)?(.*)/\1-\4.\2/')
  # A package's script may stop one of these, and not start it again.
  running=$(for unit in containerd kubelet; do ! systemctl -q is-active "$unit" || printf '%s ' "$unit"; done)
  afterwards="status=\$?; ${running:+systemctl start $running;} [ \$status = 0 ]"
  case $manager,$step in
    dnf,download) require_offered "$@" && uninterrupted "$manage upgrade --downloadonly $*" ;;
    dnf,install) require_offered "$@" && uninterrupted "$manage upgrade $*; $afterwards" ;;
    apt,download)
      # An interrupted run is finished only after the drain, and until then apt can only simulate.
      only=--download-only
      ! is_interrupted || only=-s
      uninterrupted "$manage --no-remove --only-upgrade $only install $*"
      ;;
    # apt marks a package that it is told to install as manual.
    # needrestart comes afterwards, or it would restart the installation itself.
    apt,install)
      uninterrupted "$finish_dpkg; apt-mark showauto >$state/packages.auto
        $manage --no-remove --only-upgrade install $*; status=\$?
        apt-mark showmanual | grep -xFf $state/packages.auto | xargs -r apt-mark auto >/dev/null
        [ \$status = 0 ]; $afterwards" NEEDRESTART_SUSPEND=1
      ! has needrestart || within 600 needrestart -r a </dev/null >/dev/null 2>&1 9>&- || true
      ;;
  esac
}
