#!/bin/bash
# Installed by bke-operator. Runs systemd's socket proxy from a local address to one of the API
# servers in a file, and ends when another would serve better. Its service then starts it again.
listen=$1 list=$2

for proxy in /usr/lib/systemd/systemd-socket-proxyd /lib/systemd/systemd-socket-proxyd; do
  [ ! -x "$proxy" ] || break
done

accepts() {
  local host=${1%:*}
  # shellcheck disable=SC2016
  timeout 2 bash -c 'exec 3<>"/dev/tcp/$0"' "${host//[][]/}/${1##*:}" 2>/dev/null
}

# A server that turns strangers away is well. Nothing is sent to it, so its certificate is no matter.
is_ready() {
  command -v curl >/dev/null || { accepts "$1" && return || return; }
  [[ $(curl -gks -m 3 --noproxy '*' -o /dev/null -w '%{http_code}' "https://$1/readyz") == [24]* ]]
}

choose() {
  for each in $(shuf "$list"); do ! is_ready "$each" || { echo "$each" && return; }; done
  return 1
}

is_good() { grep -qxF "$server" "$list" && accepts "$server" && { ((round++ % 10)) || is_ready "$server"; }; }

until server=$(choose); do sleep 1; done
echo "Forwarding $listen to $server."
systemd-socket-activate --listen="$listen" "$proxy" --connections-max=16384 "$server" &
round=1
while sleep 1 && kill -0 $!; do
  is_good || ! other=$(choose) || [ "$other" = "$server" ] || exit 0
done
