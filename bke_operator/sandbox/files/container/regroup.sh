#!/bin/sh
# Runs before each start of containerd. Under load, on cgroup v1, systemd may leave a container's
# process in its Pod's `devices` cgroup. containerd would find the container empty, and end it.
cd /sys/fs/cgroup/systemd 2>/dev/null && [ -d ../devices ] || exit 0
find . -path './kubepods*' -name '*.scope' | while IFS= read -r scope; do
  mkdir -p "../devices/$scope"
  while read -r pid; do echo "$pid" >"../devices/$scope/cgroup.procs"; done <"$scope/cgroup.procs"
done 2>/dev/null
exit 0
