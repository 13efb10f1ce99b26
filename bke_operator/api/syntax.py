"""What Kubernetes and SSH accept as names, labels and keys."""

import ipaddress
import re

_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_LABEL_VALUE = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"


def is_dns_name(text: str) -> bool:
    return len(text) <= 253 and bool(re.fullmatch(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*", text))


def is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return "%" not in text  # a zone may hold any text


def is_node_name(text: str) -> bool:
    """Tell whether a text is a DNS name that is short enough for a Node.

    The kubelet also puts its Node's name into a label, which holds 63 characters.
    """
    return len(text) <= 63 and is_dns_name(text)


def is_label_value(text: str) -> bool:
    return not text or bool(re.fullmatch(_LABEL_VALUE, text))


def is_label_key(text: str) -> bool:
    prefix, slash, name = text.rpartition("/")
    return bool(name) and is_label_value(name) and (not slash or is_dns_name(prefix))


def is_port(text: str) -> bool:
    return bool(re.fullmatch(r"[1-9][0-9]{0,4}", text)) and int(text) <= 65535


def is_host_key(text: str) -> bool:
    fingerprint = r"SHA256:[A-Za-z0-9+/]{43}=?"
    public_key = r"(ssh|ecdsa)-[-a-z0-9]+ AAAA[A-Za-z0-9+/]+=*( .*)?"
    return bool(re.fullmatch(f"{fingerprint}|{public_key}", text))


def is_flag_value(text: str) -> bool:
    """Tell whether a text can stand in a flag of the kubelet as it is.

    The kubelet's flags go into an environment file, where nothing is quoted.
    """
    return not re.search(r"""[^!-~]|["'`$\\]""", text)
