# shellcheck shell=sh
# Modules, sysctls and swap: now, and after every reboot.
sysctls='net.ipv4.ip_forward net.bridge.bridge-nf-call-iptables net.bridge.bridge-nf-call-ip6tables'

overriding_sysctls() {
  echo '^\s*-?net[./](ipv4[./](ip_forward|conf[./]all[./]forwarding)|bridge[./]bridge-nf-call-ip6?tables)\s*=\s*0'
}

# Puts lines of the admin's out of force, in a way that spares later edits when it is undone.
comment_out() {
  grep -sqE "$2" "$1" || return 0
  note edited "$1"
  sed -i --follow-symlinks -E "\\%$2% s/^/#bke-operator# /" "$1"
}

set_up_kernel() {
  write_file /etc/modules-load.d/bke-operator.conf 644 'overlay
br_netfilter
'
  grep -qw overlay /proc/filesystems || modprobe overlay || true
  [ -d /proc/sys/net/bridge ] || modprobe br_netfilter || true

  # shellcheck disable=SC2086
  write_file /etc/sysctl.d/99-zz-bke-operator.conf 644 "$(printf '%s = 1\n' $sysctls)
"
  # A drop-in alone is not enough: `sysctl --system` reads sysctl.conf after all of them.
  for file in /etc/sysctl.conf /etc/sysctl.d/*.conf; do
    comment_out "$file" "$(overriding_sysctls)"
  done
  for name in $sysctls; do
    path=/proc/sys/$(echo "$name" | tr . /)
    if [ -e "$path" ] && [ "$(cat "$path")" = 0 ]; then
      note sysctl "$path"
      echo 1 >"$path"
    fi
  done
}

switch_swap_off() {
  comment_out /etc/fstab '^\s*[^#[:space:]]\S*\s+\S+\s+swap(\s|$)'
  for folder in /etc/systemd/system /usr/lib/systemd/system /lib/systemd/system /run/systemd/generator*; do
    for unit in "$folder"/*.swap "$folder"/*zram*.service "$folder"/dphys-swapfile.service; do
      [ -f "$unit" ] || continue
      write_file "/etc/systemd/system/${unit##*/}.d/bke-operator.conf" 644 '[Unit]
ConditionPathExists=!/etc/modules-load.d/bke-operator.conf
'
    done
  done
  devices=$(sed '1d; s/\s.*//' /proc/swaps 2>/dev/null) || true
  [ -n "$devices" ] || return 0
  for device in $devices; do note swap "$device"; done
  swapoff -a || fail "cannot switch swap off; is there enough memory?"
}
