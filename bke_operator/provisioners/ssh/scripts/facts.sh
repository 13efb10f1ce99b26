# shellcheck shell=sh
# Prints NAME=VALUE lines about the host; a name may repeat. Changes nothing, and outlasts the lack
# of any tool.
: "${state:?}" "${tools:?}" "${folders:?}" "${endpoints?}" "${adopt?}"
set +e
exec 2>/dev/null

for tool in $tools; do has "$tool" || echo "missing=$tool"; done
for tool in docker dockerd containerd crio kubelet kubeadm k3s k0s rke2; do
  ! has "$tool" || echo "installed=$tool"
done
[ -x /usr/lib/systemd/systemd-socket-proxyd ] || [ -x /lib/systemd/systemd-socket-proxyd ] || echo no_socket_proxy=yes
! has zstd || echo zstd=yes
! has curl || echo curl=yes
cat /proc/[0-9]*/comm | grep -xE 'dockerd|containerd|crio|kubelet|kube-apiserver|k3s.*' | each running

echo "hostname=$(uname -n)"
echo "machine=$(uname -m)"
echo "kernel=$(uname -r)"
echo "libc=$(getconf GNU_LIBC_VERSION)"
echo "machine_id=$(cat /etc/machine-id)"
echo "product_uuid=$(cat /sys/class/dmi/id/product_uuid)"
for card in /sys/class/net/*/device; do # one on USB is a BMC's own link, with the same address everywhere
  case $(readlink -e "$card") in '' | */usb*) ;; *) echo "mac=$(cat "${card%/*}/address")" ;; esac
done
sed -n 's/^\(ID\|ID_LIKE\)=//p' /etc/os-release | tr -d "\"'" | tr ' ' '\n' | each family
[ ! -d /run/systemd/system ] || echo systemd=yes
ip -o -4 addr show | sed 's|.* inet \([0-9.]*\).*|address=\1|'
[ ! -e /sys/fs/cgroup/cgroup.controllers ] || echo cgroup_v2=yes
sed -n 's/^ *[0-9]*: [0-9A-F]*:\([0-9A-F]*\) [0-9A-F:]* 0A .*/listening=\1/p' /proc/net/tcp*

echo "marker=$(cat "$state/owner")"
[ ! -e "$state/done/joined" ] || echo joined=yes
! is_control_plane || echo control_plane=yes
[ ! -e /etc/kubernetes/kubelet.conf ] || echo installed=/etc/kubernetes/kubelet.conf

for folder in $folders; do
  [ -d "$folder" ] || continue
  # A folder that cannot be searched does not count as empty.
  first=$(find "$folder/" -mindepth 1 ! -type d -print -quit) && [ -z "$first" ] || echo "occupied=$folder"
done
for folder in $folders /usr/local/bin /opt/cni/bin "$state"; do
  df -Pk "$(nearest "$folder")/" | sed "1d; s|^|disk=$folder |"
done

can_load() { [ "$(cat /proc/sys/kernel/modules_disabled)" != 1 ] && modprobe -n "$1"; }

# A feature may be built in, so the module matters only where the feature is absent.
grep -qw overlay /proc/filesystems || can_load overlay || echo lacks=overlay
[ -d /proc/sys/net/bridge ] || can_load br_netfilter || echo lacks=br_netfilter
for module in ${modules:-}; do is_loaded "$module" || can_load "$module" || echo "lacks=$module"; done
grep -lE "$(overriding_sysctls)" /etc/sysctl.conf /etc/sysctl.d/*.conf | each sysctl_override

[ "$(getenforce)" != Enforcing ] || echo selinux=yes
for policy in /var/lib/selinux/*/active/modules/*/container /etc/selinux/*/active/modules/*/container; do
  [ ! -d "$policy" ] || echo container_policy=yes
done
! has firewall-cmd || ! systemctl -q is-active firewalld || echo firewall=firewalld
! grep -qi '^ENABLED=yes' /etc/ufw/ufw.conf || echo firewall=ufw
if has NetworkManager && systemctl -q is-active NetworkManager; then
  NetworkManager --print-config | grep -qE '^unmanaged-devices=.*(cali|except:|[=;,]\*)' || echo network_manager=yes
fi
[ ! -s /run/systemd/resolve/resolv.conf ] || echo resolved=yes
systemctl show-environment | sed -n 's/^no_proxy=/no_proxy=/Ip'

# kubeadm looks the host's name up, and waits minutes for a name server that never answers.
if [ ! -e "$state/done/joined" ] && has getent && has timeout; then
  timeout 2 getent -s dns hosts "$(uname -n)" >/dev/null
  [ $? != 124 ] || echo silent_dns=yes
fi

set -f
for endpoint in $endpoints; do # each is HOST/PORT, and one is enough
  if has bash && has timeout; then
    # shellcheck disable=SC2016
    timeout 10 bash -c 'exec 3<>"/dev/tcp/$0"' "$endpoint"
  elif has nc; then
    nc -z -w 10 "${endpoint%/*}" "${endpoint##*/}" </dev/null
  else
    break
  fi
  status=$?
  echo "api_status=$status"
  [ "$status" != 0 ] || break
done
set +f

if [ -e "$state/done/joined" ]; then
  echo "fail_cgroup_v1=$(kubelet_flag fail-cgroupv1)"
  echo "fail_swap_on=$(kubelet_flag fail-swap-on)"
fi

# The kubelet's certificate says which Node of which cluster this is. Its key is never read out.
if [ -n "$adopt" ] || [ -e "$state/owner" ] || has kubelet; then
  echo "kubelet_ip=$(kubelet_flag node-ip)"
  name=$(kubelet_flag hostname-override)
  [ "$(kubelet_pid)" = 0 ] || echo "kubelet_name=${name:-$(uname -n)}"
  [ -e "$state/done/direct" ] || [ ! -e /var/lib/kubelet/kubeadm-flags.env ] || echo by_kubeadm=yes
  config=$(kubelet_flag kubeconfig)
  config=${config:-/etc/kubernetes/kubelet.conf}
  {
    sed -n 's/^ *client-certificate-data: *//p' "$config" | base64 -d
    cat "$(sed -n 's/^ *client-certificate: *//p' "$config")"
  } | sed -n '/BEGIN CERTIFICATE/,/END CERTIFICATE/p' | each certificate
fi
true
