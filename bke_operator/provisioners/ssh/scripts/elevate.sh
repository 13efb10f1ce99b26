# shellcheck shell=sh
# Runs as the login user. Becomes root, then lets a new sh read the real script.
: "${mark:?}" "${limit?}"
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:$PATH
LC_ALL=C
export PATH LC_ALL

printf '\n%s clock %s\n' "$mark" "$(date +%s)"

# shellcheck disable=SC2016
set -- sh -c 'printf "\n%s root\n" "$0"; exec "$@"' "$mark"
[ -z "$limit" ] || set -- "$@" timeout -k 5 "$limit"
[ "$(id -u)" != 0 ] || exec "$@" sh

# The password is sent only in answer to this prompt, so it can never be read as a command.
exec sudo -S -p "
$mark password
" "$@" sh
