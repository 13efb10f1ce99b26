# shellcheck shell=sh
# Cuts standard input into the files listed as SHA256:SIZE:SECONDS, and stages the sound ones.
: "${state:?}" "${files:?}"
require_ours

verify() {
  got=$(digest <"$state/stage/part-$1")
  [ "$got" = "$1" ] || fail "a file arrived with SHA-256 $got, not $1"
  mv "$state/stage/part-$1" "$state/stage/$1"
}

trap 'wait; rm -f "$state"/stage/part-*' EXIT
for file in $files; do
  sum=${file%%:*} seconds=${file##*:} size=${file#*:}
  size=${size%:*} part=$state/stage/part-$sum
  # Its own limit, or a connection that died in silence would hold the lock for the whole set's.
  timeout --foreground "$seconds" \
    dd of="$part" bs=256K count="$size" iflag=count_bytes,fullblock status=none || true
  [ "$(stat -c %s "$part")" = "$size" ] ||
    fail "a file was not written in full; is the disk full, or the network very slow?"
  verify "$sum" & # while the next one arrives
done
wait
for file in $files; do [ -f "$state/stage/${file%%:*}" ] || exit 1; done
