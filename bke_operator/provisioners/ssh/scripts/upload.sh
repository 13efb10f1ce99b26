# shellcheck shell=sh
# Stores standard input in the stage, if it has the right size and SHA-256.
: "${state:?}" "${sha256:?}" "${size:?}"
require_ours

part=$state/stage/part
trap 'rm -f "$part"' EXIT
got=$(tee "$part" | digest)
[ "$(stat -c %s "$part")" = "$size" ] || fail "the file was not written in full; is the disk full?"
[ "$got" = "$sha256" ] || fail "it arrived with SHA-256 $got, not $sha256"
mv "$part" "$state/stage/$sha256"
