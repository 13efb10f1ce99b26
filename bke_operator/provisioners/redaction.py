"""Taking secrets out of what a host has printed."""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote

HIDDEN = "***"
_NAMES = "password|passwd|secret|token|api[-_]?key|credential|signature"
_SHORTEST_LINE, _SHORTEST_WORD = 4, 8
_USUAL = re.compile(
    r"""-----BEGIN[A-Z ]*PRIVATE[ ]KEY-----.*?(?:-----END[A-Z ]*-----|\Z)
    | \beyJ[-\w]{8,}\.[-\w]+\.[-\w]*  # a service account's token
    | \b[a-z0-9]{6}\.[a-z0-9]{16}\b  # a bootstrap token
    | (?<=://)[^\s/@]{1,500}(?=@)
    | (?<=,Value:)[^,}]+  # a container's variable, as a kubelet prints it
    | (?P<label>(?i:\b(?:bearer|basic)[ ] | --(?:NAMES)[ ]
        | (?:NAMES)\w{0,20}\\?["']?[=:][ ]?\\?["']?))
      [^\s"',&]+
    """.replace("NAMES", _NAMES),
    re.VERBOSE | re.DOTALL,
)


def spellings(secret: Mapping[str, str]) -> Iterator[str]:
    """Yield a Secret's values but for the user's name: as they are, in a URL, and in a header."""
    for key, value in secret.items():
        if key == "username":
            continue
        yield from (value, quote(value, safe=""), json.dumps(value)[1:-1])
        for user in {*secret.values()} - {value}:
            yield base64.b64encode(f"{user}:{value}".encode()).decode()


def without(text: str, secrets: Iterable[str]) -> str:
    """Hide each line of these secrets, and each word and value in them that is long enough."""
    parts: set[str] = set()
    for line in (line.strip() for secret in secrets for line in secret.splitlines()):
        parts |= set(re.findall(r"://[^\s/:@]*:([^\s/@]{4,})@", line))
        value = re.split(r"[=:\s]\s*", line)[-1].strip("\"',;")
        parts |= {each for each in (line, value) if len(each) >= _SHORTEST_LINE}
        parts |= set(re.findall(rf"[^\s=:,;\"']{{{_SHORTEST_WORD},}}", line))
    for part in sorted(parts, key=len, reverse=True):
        text = text.replace(part, HIDDEN)
    return text


def cleaned(logs: str, secrets: Iterable[str]) -> str:
    """Hide these secrets in logs, and all that merely looks like a key, a token or a password."""
    return without(_USUAL.sub(lambda found: (found["label"] or "") + HIDDEN, logs), secrets)
