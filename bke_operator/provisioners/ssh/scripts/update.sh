# shellcheck shell=sh
# Changing a worker's settings and programs in place. change_host() is made of calls to
# keep_edited(), programs(), write_file(), put(), rm and the commands of the changes;
# import_images() of image().
: "${state:?}" "${previous:?}" "${services?}" "${stages?}" "${guard:?}"

# update FILE...: those that it will write or remove.
update() {
  keep_previous "$@"
  for file; do [ -e "$file" ] || echo "$file"; done >"$previous/new"
  echo "$services" >"$previous/services"
  for unit in $services; do ! systemctl -q is-active "${unit#-}" || echo "${unit#-}"; done >"$previous/active"
  earlier_complaint=$(containerd_complaint)
  start_guard "$guard"
  change_host
  [ -n "$earlier_complaint" ] || ! said=$(containerd_complaint | grep .) || fail "containerd would not start again: $said"
  restart_changed
  import_images
  # shellcheck disable=SC2086
  rm -rf $stages
  case " $services " in *" kubelet "*) require_steady_kubelet ;; esac
}

# Its Node stays Ready for a while whatever it does, so only the host can tell that it has died.
require_steady_kubelet() {
  pid=$(kubelet_pid)
  for _ in 1 2 3 4 5; do
    sleep 1
    if [ "$pid" = 0 ] || [ "$(kubelet_pid)" != "$pid" ]; then fail "the kubelet does not run: $(cause_in kubelet)"; fi
  done
}

# It reads its configuration only when it starts, which may be months after a file has broken that.
containerd_complaint() {
  ! has containerd || said=$(within 30 containerd config dump 2>&1 >/dev/null) || echo "$said" | tail -n 1 | cut -c 1-400
}
