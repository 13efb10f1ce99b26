#!/bin/sh
# Joins the hosts in ./inventory.
set -eu
cd "$(dirname "$0")"
join=$(kubeadm token create --print-join-command)
rm -rf connections # they lead to hosts that have been reinstalled since
ANSIBLE_CONFIG=$PWD/ansible.cfg LC_ALL=C.UTF-8 ansible-playbook -i inventory playbook.yaml -e "{\"join\": \"$join\"}"
