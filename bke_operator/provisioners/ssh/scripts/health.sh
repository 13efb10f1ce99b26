# shellcheck shell=sh
# Prints NAME=VALUE lines about a host that has joined. Changes nothing.
: "${state:?}"
set +e
exec 2>/dev/null

boot_id() { cat /proc/sys/kernel/random/boot_id; }

# A bare host has none of this to tell.
as_worker() {
  [ -n "${joined?}" ] || [ -e "$state/done/joined" ] || return 0
  together health runtime_state
}

is_replaceable() {
  path=$(kubelet_path) && [ "${path##*/}" = kubelet ] && ! is_packaged "$path" || return 1
  [ ! "$path" -ef "${path#/usr}" ] || ! is_packaged "${path#/usr}"
}

# The kubelet tries such a Pod again every few seconds, so an older failure is over.
pod_network_failure() {
  journalctl -q -o cat -u containerd -n 200 --since=-2min |
    grep -E 'RunPodSandbox.*(failed to setup network|returns sandbox id)' | tail -n 1 |
    sed -n 's/.*failed to setup network for sandbox [^ ]* //p' | tr -d '\\"'
}

health() {
  echo "boot_id=$(boot_id)"
  is_replaceable || echo packaged=yes
  for unit in containerd kubelet; do
    said=$(systemctl show -p SubState "$unit")
    echo "$unit=${said#*=}"
    [ "${said#*=}" = running ] || echo "${unit}_said=$(cause_in "$unit")"
  done
  ! noted restart bke-api-proxy || systemctl -q is-active bke-api-proxy || [ ! -e /etc/bke-operator/api-servers ] || echo api_proxy=dead
  echo "pod_network=$(pod_network_failure)"
  kubelet_keeps_running || echo kubelet_restarts=yes
  grep -qs kubepods /proc/[0-9]*/cgroup || echo idle=yes
  [ ! -e "$state/undone" ] || echo undone=yes
  busy
  echo "reboot_required=$(reboot_required)"
}

logs() {
  echo "--- kernel"
  journalctl -q -k -n 25 --no-hostname | cut -c 1-400
  for unit in kubelet containerd; do
    echo "--- $unit"
    journalctl -q -u "$unit" -n 25 --no-hostname | cut -c 1-400
  done
}
