# shellcheck shell=sh
# What a profile declares besides files and the kernel's settings. Each has a state of one word:
#   user NAME          absent, or its UID      member USER:GROUP   yes or no
#   shell USER         its path                key USER:BASE64     yes or no
#   service UNIT       as in enabled,running   version PACKAGE     absent, or its version
#   override SYSCTL    yes if /etc/sysctl.conf sets it, or no
# So one journal line, "state KIND NAME WORD", is enough to undo any of them.
: "${state:?}"

yes_or_no() { if "$@" >/dev/null 2>&1; then echo yes; else echo no; fi; }

# state_of KIND NAME
state_of() {
  case $1 in
    user) id -u "$2" 2>/dev/null || echo absent ;;
    shell) getent passwd "$2" | cut -d : -f 7 | grep . || echo /bin/sh ;;
    member) id -nG "${2%%:*}" 2>/dev/null | tr ' ' '\n' | yes_or_no grep -xF "${2#*:}" ;;
    key) yes_or_no has_key "$(keys_of "${2%%:*}")" "$(echo "${2#*:}" | base64 -d)" ;;
    service) service_state "$2" ;;
    version) installed_version "$2" | grep . || echo absent ;;
    override) yes_or_no grep -E "^$(setting "$2")" /etc/sysctl.conf ;;
  esac
}

# set_state KIND NAME WORD
set_state() {
  case $1,$3 in
    user,absent) userdel -f "$2" ;; # its home stays
    user,*) add_user "$2" "$3" ;;
    shell,*) usermod -s "$3" "$2" ;;
    member,yes)
      getent group "${2#*:}" >/dev/null || fail "there is no group ${2#*:} for ${2%%:*}. Check its name."
      usermod -aG "${2#*:}" "${2%%:*}"
      ;;
    member,no) gpasswd -d "${2%%:*}" "${2#*:}" ;;
    key,*) set_key "${2%%:*}" "$(echo "${2#*:}" | base64 -d)" "$3" ;;
    service,*) set_service "$2" "$3" ;;
    version,absent) remove_package "$2" ;;
    version,*) (install_packages "$2=$3") || [ -n "$(installed_version "$2")" ] || install_packages "$2" ;;
    override,no) sed -i --follow-symlinks -E "\\%^$(setting "$2")% s/^/#bke-operator# /" /etc/sysctl.conf ;;
    override,yes) sed -i --follow-symlinks -E "s%^#bke-operator# ($(setting "$2"))%\\1%" /etc/sysctl.conf ;;
  esac </dev/null
}

# restore_state KIND NAME WORD: one that cannot be restored does not hold up the others.
restore_state() { [ "$(state_of "$1" "$2")" = "$3" ] || (set_state "$@") || true; }

setting() { printf '\\s*-?%s\\s*=' "$(echo "$1" | sed 's|[./]|[./]|g')"; }

# add_user NAME UID|present: it gets back the UID of a home that it has left behind, and never that of another's.
add_user() {
  uid=$2
  [ "$uid" != present ] || uid=$(stat -c %u "/home/$1" 2>/dev/null) || true
  # A group of its name, such as Ubuntu's admin, may have rights that nobody has asked for.
  own_group=-U
  ! getent group "$1" >/dev/null || own_group=-N
  set -- "$1"
  left=$(stat -c '%U %u' /home/* 2>/dev/null | sed -n 's/^UNKNOWN \([1-5]\?[0-9]\{4\}\)$/\1/p' | sort -n | tail -n 1)
  [ -z "$left" ] || set -- -K "UID_MIN=$((left + 1))" "$@"
  [ -z "$uid" ] || getent passwd "$uid" >/dev/null || set -- -u "$uid" "$@"
  [ ! -x /bin/bash ] || set -- -s /bin/bash "$@"
  useradd -m -p '*' "$own_group" "$@"
}

keys_of() { echo "$(getent passwd "$1" | cut -d : -f 6)/.ssh/authorized_keys"; }

has_key() { [ -f "$1" ] && grep -xF -e "$2" "$1"; }

# set_key USER LINE yes|no: as that user, who may have put any link into their home.
# shellcheck disable=SC2016
set_key() {
  case $3 in
    yes) edit='mkdir -p "${0%/*}"; [ ! -s "$0" ] || [ -z "$(tail -c 1 "$0")" ] || echo >>"$0"; printf "%s\n" "$1" >>"$0"' ;;
    no) edit='grep -vxF -e "$1" "$0" >"$0.bke-new" || [ $? = 1 ]; mv -f "$0.bke-new" "$0"' ;;
  esac
  keys=$(keys_of "$1")
  within 30 runuser -u "$1" -- sh -ec "umask 077; $edit" "$keys" "$2"
  ! has restorecon || restorecon -R "${keys%/*}" || true
}

# A unit without an [Install] section counts as enabled if another one starts it.
service_state() {
  shown=" $(systemctl show -p LoadState,UnitFileState,ActiveState,Type,WantedBy,RequiredBy,TriggeredBy "$1" | tr '\n' ' ')"
  case $shown in
    *' LoadState=masked '*) at_boot=masked ;;
    *' UnitFileState=enabled '* | *' UnitFileState=generated '* | *' UnitFileState=alias '*) at_boot=enabled ;;
    *By=[!\ ]*' UnitFileState=static '* | *By=[!\ ]*' UnitFileState=indirect '*) at_boot=enabled ;;
    *) at_boot=disabled ;;
  esac
  case $at_boot$shown in
    *' ActiveState=active '* | *' ActiveState=reloading '*) echo "$at_boot,running" ;;
    enabled*' Type=oneshot '*' ActiveState='*activ*) echo "$at_boot,running" ;; # it has done its job
    *) echo "$at_boot,stopped" ;;
  esac
}

set_service() {
  systemctl daemon-reload
  [ "${2#*,}" = running ] || systemctl stop "$1" 2>/dev/null || true
  [ "${2%,*}" = masked ] || systemctl -q unmask "$1" 2>/dev/null || true
  case ${2%,*} in
    enabled) systemctl -q enable "$1" ;;
    disabled) systemctl -q disable "$1" 2>/dev/null || true ;;
    masked) systemctl -q mask "$1" ;;
  esac
  [ "${2#*,}" = stopped ] || systemctl start "$1" || fail "$1 does not start: $(cause_in "${1%.service}")"
  case $2/$(service_state "$1") in
    enabled*/disabled*) fail "nothing would start $1 at boot. Give the unit an [Install] section with WantedBy." ;;
    disabled*/enabled*) fail "$1 cannot be disabled, since other units start it. Make it Masked." ;;
  esac
}
