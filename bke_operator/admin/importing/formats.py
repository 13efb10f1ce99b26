"""Telling which format a file has, and reading it so."""

import re
from pathlib import Path

import charset_normalizer

from bke_operator.admin.importing import ansible, k0sctl, kubekey, patterns, tables
from bke_operator.admin.importing.hosts import Listing
from bke_operator.admin.yaml_files import read_bytes, yaml_documents
from bke_operator.api.errors import Error

MAX_LINES = 200_000
MAX_VALUES = 120_000  # of YAML, all of which is built before its hosts can be counted
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "cp1250", "cp1251", "gb18030", "cp932"]
_HEAD = 1 << 18  # the characters that the format is told by
_INI = r"^[ \t]*+\[[^\]\s]++\][ \t]*+([#;].*)?$|\sansible_\w++=|^[^#\s\[]*+\[\w*+:\w++(:\d+)?\]"
_YAML = r"""\A\s*+\{|^["']?[\w-]++["']? *+:(\s|$)"""
_BY_API_GROUP = {"k0sctl": k0sctl.read, "kubekey": kubekey.read}


def read(path: str, given_format: str = "") -> Listing:
    name, text = _text(path)
    match given_format or _format(name, text[:_HEAD]):
        case "csv":
            return tables.read_csv(name, text)
        case "list":
            return tables.read_list(name, text)
        case "ini":
            patterns.require_countable(patterns.of_ini(name, text))
            return ansible.read(name, text, "ini")
    untagged = re.sub(r"!(vault|unsafe)\b", "", text).encode()  # only Ansible knows these tags
    documents = [each for _, each in yaml_documents(name, untagged, MAX_VALUES) if each is not None]
    for document in (each for each in documents if isinstance(each, dict)):
        if reader := _BY_API_GROUP.get(str(document.get("apiVersion")).partition(".")[0]):
            return reader(name, document)
    if len(documents) != 1 or not _is_inventory(documents[0]):
        raise Error(
            f"{name} has a format that is not known; give an Ansible inventory, a file of k0sctl "
            "or KubeKey, a CSV file or a list of addresses"
        )
    patterns.require_countable(patterns.of_yaml(name, documents[0]))
    return ansible.read(name, text, "yaml")


def _is_inventory(document: object) -> bool:
    """Tell whether a document holds Ansible's groups.

    Another tool's settings, such as the list `nodes` of RKE, are none.
    """
    return isinstance(document, dict) and all(isinstance(g, dict | None) for g in document.values())


def _text(path: str) -> tuple[str, str]:
    """Return the file's name for messages, and its text with plain line ends."""
    name, data = read_bytes(path)
    decoded = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=1).best()
    if decoded is None or "\0" in str(decoded):
        raise Error(f"{name} is not text; save it as CSV or plain text, in UTF-8")
    text = str(decoded).replace("\r\n", "\n").replace("\r", "\n")
    for stray, what in (("\n```", "a Markdown fence"), ("\x1b", "a terminal's colour code")):
        if (at := f"\n{text}".find(stray)) >= 0:
            line = text.count("\n", 0, at) + 1
            raise Error(f"{name}:{line} has {what}; remove it")
    if text.count("\n") > MAX_LINES:
        raise Error(f"{name} has over {MAX_LINES:,} lines; remove the empty ones, or split it")
    return name, text


def _format(name: str, text: str) -> str:
    suffix = Path(name).suffix.lower()
    is_table, is_yaml = suffix in (".csv", ".tsv"), re.search(_YAML, text, re.MULTILINE)
    if suffix in (".yaml", ".yml", ".json"):
        return "yaml"
    if is_table and tables.find_header(text):
        return "csv"
    if suffix == ".ini" or re.search(_INI, text, re.MULTILINE):
        return "ini"
    if is_yaml:
        return "yaml"
    has_words = is_table and re.search(r"^[^#\nA-Za-z]*+[A-Za-z]", text, re.MULTILINE)
    return "csv" if has_words or tables.find_header(text) else "list"
