#!/bin/sh
# Joins the hosts at the given addresses, all at once.
set -eu
cd "$(dirname "$0")"
join=$(kubeadm token create --print-join-command)
for address in "$@"; do
  { cat on-host.sh && echo "$join"; } | SSH_ASKPASS=$PWD/askpass SSH_ASKPASS_REQUIRE=force \
    ssh -F /dev/null -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null \
    -o PubkeyAuthentication=no "root@$address" sh &
done
wait
