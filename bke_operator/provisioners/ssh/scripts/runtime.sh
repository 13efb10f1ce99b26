# shellcheck shell=sh
# Prints how the container runtime is, for runtime.py. Changes nothing.
: "${state:?}"
export CONTAINERD_SUPPRESS_DEPRECATION_WARNINGS=true

runtime_state() (
  set +e
  exec 2>/dev/null
  our_programs | while IFS= read -r file; do [ -s "$file" ] && [ -x "$file" ] || echo "runtime_missing=$file"; done
  uses_containerd || return 0
  if ! systemctl -q is-active containerd; then
    echo "runtime_problem=containerd is not running: $(cause_in containerd)"
  elif ! plugins=$(ctr plugins list 2>&1); then
    echo "runtime_problem=containerd does not answer: $(echo "$plugins" | tail -n 1)"
  else
    cri=$(echo "$plugins" | sed -nE 's/^io.containerd.grpc.v1 +cri +\S+ +(\w+).*/\1/p')
    case $cri in
      ok) ;;
      error) echo "runtime_problem=containerd's CRI plugin has failed: $(cri_failure)" ;;
      *) echo "runtime_problem=containerd's CRI plugin is switched off by disabled_plugins in its configuration" ;;
    esac
    runtime_settings
  fi
)

our_programs() {
  if noted unit containerd; then
    # Those of the installation. The journal also has what later changes have brought.
    sed '/^unit containerd$/q' "$state/journal" | sed -nE 's#^file (/(usr/local|opt/cni)/bin/)#\1#p'
  elif is_installed; then
    printf '/usr/local/bin/%s\n' kubelet containerd ctr containerd-shim-runc-v2 runc
  fi
}

cri_failure() {
  journalctl -q -o cat -n 500 -u containerd | grep -E 'failed to load plugin.*\.cri' | tail -n 1 | sed 's/.*error=//'
}

# The kubelet of an adopted host may use another runtime, or a containerd that we cannot ask.
uses_containerd() {
  ! is_installed || return 0
  has ctr && [ "$(kubelet_pid)" != 0 ] && [ "$(systemctl show -p LoadState containerd)" = LoadState=loaded ] || return 1
  endpoint=$(kubelet_flag container-runtime-endpoint)
  [ -n "$endpoint" ] || endpoint=$(sed -n 's/^containerRuntimeEndpoint *://p' "$(kubelet_flag config)" | tr -d "\"' ")
  case ${endpoint:-/run/containerd/containerd.sock} in */run/containerd/containerd.sock) ;; *) return 1 ;; esac
}

# As containerd itself reads them, with all that they import.
runtime_settings() {
  pid=$(main_pid containerd)
  config=$(tr '\0=' '\n' <"/proc/$pid/cmdline" | sed -nE '/^(--config|-c)$/{n;p;}')
  dump=$(within 30 "/proc/$pid/exe" ${config:+--config "$config"} config dump) || return 0
  echo "runtime_config=$(echo "$dump" | base64 -w 0)"
  name=$(echo "$dump" | sed -nE "s#^ *sandbox(_image)? = ['\"](.*/)?([^:@'\"]+).*#\\3#p")
  images=$(ctr -n k8s.io images list -q) || return 0
  echo runtime_listed=yes
  echo "$images" | grep -F -e pause -e "${name:-pause}" | sed 's/^/runtime_image=/'
}

# After a boot sshd is up before containerd, which may have to wait for a disk.
await_runtime() {
  deadline=$(($(date +%s) + 90))
  while [ "$(date +%s)" -lt "$deadline" ] && is_starting containerd; do sleep 0.2; done
}

is_starting() {
  systemctl list-jobs --no-legend "$1.service" | grep -q start &&
    [ "$(systemctl show -p NRestarts "$1" | cut -d = -f 2 | grep . || echo 0)" -lt 2 ]
}
