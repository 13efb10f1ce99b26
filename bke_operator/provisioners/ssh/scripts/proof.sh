# shellcheck shell=sh
# Trying a Pod's network from inside, with the host's own tools. Changes nothing. It prints
# CHECK=PROBLEM for each that could be tried, with no problem if it works.

# process_in UID: one of that Pod's, whichever runtime and cgroup driver have started it.
process_in() {
  grep -lsE "pod($1|$(echo "$1" | tr - _))" /proc/[0-9]*/cgroup | cut -d / -f 3 | while read -r each; do
    [ "/proc/$each/ns/net" -ef /proc/1/ns/net ] || [ ! -e "/proc/$each/ns/net" ] || echo "$each"
  done | head -n 1
}

icmp_received() { sed -n 's/^Icmp: \([0-9]\+\) .*/\1/p' "/proc/$pid/net/snmp"; }

# A refusal counts if the other Pod's kernel has sent it. A packet filter's comes by ICMP.
reach() {
  before=$(icmp_received)
  # shellcheck disable=SC2016
  said=$(timeout 2 nsenter -t "$pid" -n bash -c 'exec 3<>"/dev/tcp/$0/9"' "$1" 2>&1) || said=${said:-no answer}
  case $said in
    '') echo peer= ;;
    *'Connection refused'*) [ "$(icmp_received)" = "$before" ] && echo peer= || echo "peer=a packet filter rejects $1" ;;
    *) echo "peer=${said##*: } from $1" ;;
  esac
}

# With the Pod's resolv.conf as all of /etc, which only this one command sees.
resolve() {
  settings=/proc/$pid/root/etc/resolv.conf
  [ -r "$settings" ] || return 0
  # shellcheck disable=SC2016
  if RES_OPTIONS='timeout:1 attempts:1' timeout 3 nsenter -t "$pid" -n unshare -m --propagation private \
    sh -c 'mount -n -t tmpfs none /etc && cat >/etc/resolv.conf && getent -s dns ahostsv4 "$0"' "$1" <"$settings" >/dev/null 2>&1; then
    echo name=
  else
    echo "name=$(sed -n 's/^nameserver\s\+//p' "$settings" | head -n 1) gives no address for $1"
  fi
}

# look_from_pod UID PEER NAME: either of the last two may be empty.
look_from_pod() {
  pid=$(process_in "$1")
  [ -n "$pid" ] && has nsenter || return 0
  [ -z "$2" ] || ! has bash || reach "$2"
  [ -z "$3" ] || ! has getent || ! has unshare || resolve "$3"
}
