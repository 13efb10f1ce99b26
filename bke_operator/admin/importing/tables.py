"""A CSV file, and a plain list of addresses. No message quotes a cell: it may be a password."""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from ipaddress import IPv4Address

from bke_operator.admin.importing.hosts import (
    Host,
    Listing,
    labels_of,
    require_few,
    spec_of,
    taints_of,
)
from bke_operator.admin.importing.roles import hints_at_master, is_role
from bke_operator.api import addresses
from bke_operator.api.errors import Error

_COLUMNS = {
    "ip": r"(host|node|private|internal)?(ip(v4)?(addr(ess)?|地址)?|addr(ess)?)|地址",
    "ssh": r"ssh(ip(v4)?(addr(ess)?)?|addr(ess)?|host)|ansiblehost",
    "hostname": r"(host|node)name|主机名",
    "name": r"name|node",
    "host": r"host",  # the address, unless another column has it
    "port": r"(ssh|ansible)?port|端口",
    "username": r"(ssh|ansible)?(user(name)?|login)|用户名?",
    "password": r".*(pass(w(or)?d)?|pwd|secret|密码)",
    "role": r".*(roles?|groups?|角色)|(node)?types?",
    "labels": r"(node)?labels?",
    "taints": r"(node)?taints?",
}
_TITLE_LINES = 20  # that may stand above the header
_MAX_CELLS = 1_000_000
_MAX_COLUMNS = 1000
_ADDRESS = r"\b\d{1,3}(\.\d{1,3}){3}"
_NO = ("", "no", "n", "false", "0", "-")
_Row = tuple[str, list[str]]  # its place and its cells


def find_header(text: str) -> tuple[int, str] | None:
    """Return the index of the line that names an address column, and its delimiter."""
    for index, line in enumerate(text.split("\n", _TITLE_LINES)[:_TITLE_LINES]):
        delimiter = max(",;\t|", key=line.count)
        cells = next(csv.reader([line[:10_000]], delimiter=delimiter), [])
        if {"ip", "ssh", "host"} & set(map(_column, cells)):
            return index, delimiter
    return None


def read_csv(name: str, text: str) -> Listing:
    if not (found := find_header(text)):
        raise Error(f"{name} has no header that names its columns; begin it with: ip,hostname,user")
    start, delimiter = found
    if text.count(delimiter) > _MAX_CELLS:
        raise Error(f"{name} has over {_MAX_CELLS:,} cells; remove columns or empty rows")
    listing, rows, lines = Listing(), [], text.split("\n")
    records = _rows(name, lines, start, delimiter)
    _, header = next(records)
    if len(header) > _MAX_COLUMNS:
        raise Error(f"{name} has over {_MAX_COLUMNS:,} columns; remove some")
    # These may be hosts, so they are not passed over in silence.
    skipped = [
        f"{name}:{n}" for n, line in enumerate(lines[:start], 1) if re.search(_ADDRESS, line)
    ]
    for place, cells in records:
        if cells[0].startswith("#"):
            skipped += [place] if re.search(_ADDRESS, " ".join(cells)) else []
        elif cells != header:
            rows.append((place, cells))
            require_few(place, len(rows))
    if skipped:
        listing.notes.append(f"left out titles and comments with an address: {', '.join(skipped)}")
    columns = _columns(name, header, rows)
    if unknown := [cell for cell, each in zip(header, columns, strict=True) if cell and not each]:
        listing.notes.append(f"ignored the columns {', '.join(unknown)}")
    for place, cells in rows:
        short = "password" in columns and len(cells) < len(columns)
        if short or any(cells[len(columns) :]):  # a password could have moved to another column
            fix = "give each column a cell, and quote one that holds the delimiter"
            raise Error(f"{place} has {len(cells)} cells and the header {len(columns)}; {fix}")
        row = dict(zip(columns, cells, strict=False))
        _add(listing, place, row, frozenset(_roles(header, columns, cells)))
    _require_roles(columns, rows)
    return listing


def _require_roles(columns: list[str], rows: list[_Row]) -> None:
    """Refuse a host without a role below a worker. An export leaves merged cells empty."""
    above = False
    for place, cells in rows:
        roles = [cell for column, cell in zip(columns, cells, strict=False) if column == "role"]
        if above and not any(roles) and re.search(_ADDRESS, " ".join(cells)):
            fix = "if its cell was merged with the one above, write the role into each row"
            raise Error(f"{place} has no role, and follows a worker; {fix}")
        above = any(is_role(each) and not hints_at_master(each) for each in roles)


def read_list(name: str, text: str) -> Listing:
    listing = Listing()
    for number, line in enumerate(text.split("\n"), 1):
        words = re.finditer(r"""(?:\s*+[-\u2013~]\s*|[^\s,;"'])++|\s+""", line.partition("#")[0])
        for word in filter(None, (found[0].strip() for found in words)):
            user, _, address = word.rpartition("@")
            address, _, port = address.partition(":")
            row = {"ip": address, "username": user, "port": port}
            _add(listing, f"{name}:{number}", row, frozenset())
            if problem := listing.hosts[-1].problem:  # a list has no groups to leave it out by
                raise Error(problem)
    return listing


def _rows(name: str, lines: list[str], start: int, delimiter: str) -> Iterator[_Row]:
    """Yield the rows that are not empty, and refuse a quote that has swallowed another row."""
    padding = re.compile(f'" ++(?={re.escape(delimiter)}|$)')
    tidied = (padding.sub('"', line) + "\n" for line in lines[start:])
    reader = csv.reader(tidied, delimiter=delimiter, skipinitialspace=True, strict=True)
    first, width = start, lines[start].count(delimiter)
    fix = "close the quote at the end of its cell, or remove it"
    try:
        for row in reader:
            place, spanned = f"{name}:{first + 1}", lines[first : start + reader.line_num]
            whole = [line for line in spanned if line.count(delimiter) >= width]
            if len(whole) > 1 and any(re.search(_ADDRESS, line) for line in whole[1:]):
                raise Error(f"{place} opens a quote that takes in another host's row; {fix}")
            if "".join(row).strip():
                yield place, [cell.strip() for cell in row]
            first = start + reader.line_num
    except csv.Error:
        raise Error(f"{name}:{first + 1} has a quote that does not end its cell; {fix}") from None


def _columns(name: str, header: list[str], rows: list[_Row]) -> list[str]:
    """Return each column's meaning. One whose cells say master or worker holds roles."""
    columns = list(map(_column, header))
    if "ip" not in columns:
        columns[columns.index("ssh" if "ssh" in columns else "host")] = "ip"
    columns = ["name" if column == "host" else column for column in columns]
    for index, heading in enumerate(header):
        if columns[index]:
            continue
        if is_role(heading):
            columns[index] = "mark"  # such as a column `master` with yes and no
        elif any(map(is_role, {cell for _, cells in rows for cell in cells[index : index + 1]})):
            columns[index] = "role"
    repeatable = {"", "password", "role", "mark"}
    if twice := {each for each in columns if columns.count(each) > 1} - repeatable:
        raise Error(f"{name} has two columns for {min(twice)}; remove one")
    return columns


def _roles(header: list[str], columns: list[str], cells: list[str]) -> Iterator[str]:
    for heading, column, cell in zip(header, columns, cells, strict=False):
        if column == "role":
            yield from filter(None, map(str.strip, re.split(r"[,;/|\n]", cell)))
        elif column == "mark" and cell.lower() not in _NO:
            yield heading


def _add(listing: Listing, place: str, row: dict[str, str], roles: frozenset[str]) -> None:
    """Add the hosts of one row: several if it gives a range or a network."""
    host = Host(place, row.get("name") or row.get("hostname", ""), roles)
    host.has_password = bool(row.get("password"))
    entry, span = row.get("ip") or row.get("ssh", ""), range(0)
    with host.keeping_problem():
        span = _span(place, entry)
        if ":" in row.get("username", ""):
            raise Error(f"{place} seems to have a password beside its user; remove it")
        host.spec = spec_of(
            hostname=row.get("hostname"),
            port=row.get("port", "").removesuffix(".0"),  # as a spreadsheet may export it
            username=row.get("username"),
            labels=labels_of(place, row.get("labels")),
            taints=taints_of(place, row.get("taints")),
        )
    require_few(place, len(listing.hosts) + (len(span) or 1))
    if len(span) > 1:
        host.network = entry if "/" in entry else ""
        listing.hosts += [replace(host, ip=str(IPv4Address(number))) for number in span]
        return
    if span:
        host.ip = str(IPv4Address(span[0]))
        host.reach_at(row.get("ssh", ""), "the SSH address")
    listing.hosts.append(host)


def _span(place: str, entry: str) -> range:
    try:
        return addresses.span(entry)
    except addresses.BadRange as bad:
        what = entry if re.fullmatch(r"\d+(\.\d+){3}[-\d./]*", entry) else "an entry"
        raise Error(f"{place}: {what} {bad}") from None


def _column(heading: str) -> str:
    word = re.sub(r"[\W_]", "", heading.lower())
    return next((name for name, pattern in _COLUMNS.items() if re.fullmatch(pattern, word)), "")
