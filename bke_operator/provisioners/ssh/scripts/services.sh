# shellcheck shell=sh
# Restarting a worker's services, and its host.
: "${state:?}" "${previous:?}" "${guard_unit:?}" "${guard_link:?}"

# Until it serves its port or gives up. Whether it becomes Ready is for the cluster to say.
restart_kubelet() {
  systemctl restart kubelet
  for _ in $(seq 300); do
    systemctl -q is-active kubelet || break
    ! grep -q ':280A [0-9A-F:]* 0A ' /proc/net/tcp* || return 0
    sleep 0.1
  done
  ! systemctl -q is-active kubelet || return 0 # it may have been given another port
  fail "the kubelet does not run: $(cause_in kubelet)"
}

restart_containerd() {
  systemctl reset-failed containerd 2>/dev/null || true
  systemctl restart containerd 2>/dev/null || fail "containerd does not start: $(cause_in containerd)"
  # It runs on without a plugin that has failed, and only the kubelet would then complain.
  ! ctr plugins list 2>/dev/null | grep -qE '[. ]cri[. ].* error *$' ||
    fail "containerd says: $(journalctl -q -o cat -u containerd -n 400 | grep 'failed to load plugin.*cri' |
      grep -i invalid | tail -n 1 | sed 's/.*msg=//' | cut -c 1-500 | grep . || cause_in containerd)"
}

restart_services() {
  ! noted restart bke-api-proxy || systemctl restart bke-api-proxy || true
  restart_containerd
  restart_kubelet
}

# Those that a change has named. An upgrade names none, and means the kubelet. A unit with a dash
# before its name is restarted only if it runs.
restart_changed() {
  changed=$(cat "$previous/services" 2>/dev/null || echo kubelet)
  [ -z "$changed" ] || systemctl daemon-reload
  stuck=
  for unit in $changed; do
    # Going back, a unit that fails must not keep the others, such as sshd, on the bad settings.
    if [ "${1:-}" = back ]; then (restart_one "$unit" back) || stuck=yes; else restart_one "$unit"; fi
  done
  [ -z "$stuck" ] || exit 1
}

restart_one() {
  case $1,${2:-} in
    containerd,*) restart_containerd ;;
    kubelet,*) restart_kubelet ;;
    *,back) put_back_unit "${1#-}" ;;
    -*) restart_if_running "${1#-}" ;;
    *)
      note restart "$1"
      systemctl restart "$1" || fail "$1 does not restart: $(cause_in "${1%.service}")"
      ;;
  esac
}

# The change may have killed one that was running, or started one that was not.
put_back_unit() {
  systemctl reset-failed "$1" 2>/dev/null || true
  if grep -qxF "$1" "$previous/active"; then
    systemctl restart "$1" || fail "$1 does not start again: $(cause_in "$1")"
  else
    systemctl stop "$1" 2>/dev/null || true
  fi
}

has_booted_with_it() {
  [ -e "$previous/reboots" ] && [ "$(cat "$previous/reboots")" != "$(cat /proc/sys/kernel/random/boot_id)" ]
}

# What the host has booted with is undone only by another reboot, so it asks for one.
roll_back() {
  ! has_booted_with_it || touch /run/reboot-required
  put_back_previous restart_changed back
  end_change
}

# start_guard SCRIPT: a service of its own, which outlasts our login and starts again with a boot.
start_guard() {
  put "$previous/guard.sh" 600 "$1"
  put "/etc/systemd/system/$guard_unit" 644 "[Unit]
Description=Undo an update of bke-operator unless a login confirms it
[Service]
ExecStart=/bin/sh $previous/guard.sh
"
  ln -sf "/etc/systemd/system/$guard_unit" "$guard_link"
  systemctl reset-failed "$guard_unit" 2>/dev/null || true
  systemctl start "$guard_unit" || { systemctl daemon-reload && systemctl start "$guard_unit"; }
}

# undo_unconfirmed SECONDS SECONDS-AFTER-A-BOOT: what that service runs. They count from when the
# update has let go of the lock. A host that has booted with the change was drained for that.
# shellcheck disable=SC2034
undo_unconfirmed() {
  is_guard=yes reboots=
  ! has_booted_with_it || { reboots=yes && shift; }
  (umask 077 && : >>/run/bke-operator.lock)
  exec 9>>/run/bke-operator.lock 8>&1
  flock 9 && flock -u 9 && sleep "$1" && flock 9 || return
  (set -eu && roll_back)
  end_change
  touch "$state/undone"
  [ -z "$reboots" ] || systemctl reboot
}

# An update that has yet to reboot the host is to be confirmed once more after that.
confirm_change() {
  [ ! -e "$state/undone" ] || fail "the host has undone it by itself, since no login came in time."
  if [ -e "$previous/reboots" ] && ! has_booted_with_it; then stop_guard; else remove_guard; fi
}

# In a moment, so that this command ends first. Prints what is busy instead, if anything is.
reboot_soon() {
  ! busy | grep . || return 0
  within 60 systemd-run -q --on-active=2 --timer-property=AccuracySec=100ms systemctl reboot
}

end_change() { drop_previous && rm -rf "$state/stage"; }

require_ours
