# shellcheck shell=sh
# Modules, sysctls and swap: now, and after every reboot.
sysctls='net.ipv4.ip_forward net.bridge.bridge-nf-call-iptables net.bridge.bridge-nf-call-ip6tables'
sysctl_file=/etc/sysctl.d/99-zz-bke-operator.conf
modules_file=/etc/modules-load.d/bke-operator.conf
swap_in_fstab='^\s*[^#[:space:]]\S*\s+\S+\s+swap(\s|$)'

overriding_sysctls() {
  echo '^\s*-?net[./](ipv4[./](ip_forward|conf[./]all[./]forwarding)|bridge[./]bridge-nf-call-ip6?tables)\s*=\s*0'
}

# Puts lines of the admin's out of force, in a way that spares later edits when it is undone.
comment_out() {
  grep -sqE "$2" "$1" || return 0
  note edited "$1"
  sed -i --follow-symlinks -E "\\%$2% s/^/#bke-operator# /" "$1"
}

# add_lines FILE LINE...: those that it lacks. What others have added to it stays.
add_lines() {
  file=$1
  shift
  text=
  [ ! -s "$file" ] || text="$(cat "$file")
"
  for line; do
    [ -n "$text" ] && grep -qsxF "$line" "$file" || text="$text$line
"
  done
  write_file "$file" 644 "$text"
}

set_up_kernel() {
  # shellcheck disable=SC2086
  add_lines "$modules_file" overlay br_netfilter ${modules:-}
  for module in ${modules:-}; do modprobe "$module" || true; done
  grep -qw overlay /proc/filesystems || modprobe overlay || true
  [ -d /proc/sys/net/bridge ] || modprobe br_netfilter || true

  set --
  for name in $sysctls; do set -- "$@" "$name = 1"; done
  add_lines "$sysctl_file" "$@"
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

# Prints a line for each thing that set_up_kernel would put right.
kernel_drift() {
  for module in overlay br_netfilter ${modules:-}; do grep -qsxF "$module" "$modules_file" || echo "kernel $modules_file"; done
  grep -qw overlay /proc/filesystems || ! would_load overlay || echo kernel overlay
  [ -d /proc/sys/net/bridge ] || ! would_load br_netfilter || echo kernel br_netfilter
  for name in $sysctls; do
    grep -qsxF "$name = 1" "$sysctl_file" || echo "kernel $sysctl_file"
    [ "$(cat "/proc/sys/$(echo "$name" | tr . /)")" != 0 ] || echo "kernel $name"
  done
  grep -slE "$(overriding_sysctls)" /etc/sysctl.conf /etc/sysctl.d/*.conf | sed 's/^/kernel /'
}

# A module that the host lacks or forbids was not loaded by the join either.
would_load() { [ "$(cat /proc/sys/kernel/modules_disabled)" != 1 ] && modprobe -nv "$1" | grep -q "^insmod .*/$1\.ko"; }

# Or built in: then a dry run succeeds, and has nothing to do.
is_loaded() { steps=$(modprobe -n -v "$1" 2>/dev/null) && [ -z "$steps" ]; }

swap_drift() {
  sed '1d; s/\s.*//; s/^/swap /' /proc/swaps
  ! grep -qsE "$swap_in_fstab" /etc/fstab || echo swap /etc/fstab
}

switch_swap_off() {
  comment_out /etc/fstab "$swap_in_fstab"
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
  swapoff -a || fail "cannot switch swap off."
}
