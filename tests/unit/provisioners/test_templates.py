"""A template reaches its values, and nothing else."""

import pytest

from bke_operator.provisioners.templates import BadTemplate, render

VALUES = {
    "node": {"ip": "10.0.0.1", "labels": {"rack": "{{ 1 }}", "a/b": "7"}},
    "host": {"cpus": 8},
}


@pytest.mark.parametrize(
    ("text", "filled"),
    [
        ("{{ node.labels.rack }} {{ node.ip }}\n", "{{ 1 }} 10.0.0.1\n"),
        ("\ufeff{{ node.labels['a/b'] | int * 2 + host.cpus // 4 }}\r\n", "16\n"),
        ("{{ 'a' if host.cpus in [4, 8] else 'b' }}", "a"),
        ("{% if node.labels.gpu is defined %}\ngpu\n{% endif %}\nx", "x"),
        ("{{ node.labels.gpu | default('no') | upper }}{% raw %} ${#a}{% endraw %}", "NO ${#a}"),
    ],
)
def test_values_are_filled_in_once(text, filled):
    assert render(text.encode(), VALUES).decode() == filled


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("{{ node.labels.row }}", "no value row"),
        ("{{ node.__class__ }}", "no value __class__"),
        ("{{ node.ip.upper }}", "no value upper"),
        ("{{ node.labels.items() }}", "uses a Call"),
        ("{{ self }}", "none of node, cluster, host"),
        ("{% include '/etc/passwd' %}", "Include"),
        ("{% for a in node %}{% endfor %}", "For"),
        ("{{ node | attr('keys') }}", "filter attr"),
        ("{{ 'a' * 9999999999 }}", "two numbers"),
        ("{{ 9 ** 9 ** 9 }}", "Pow"),
        ("a\n${#a}", "line 2"),
        ("{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}", "too deeply"),
        ("{{ " + "[" * 40 + r"'\\'" + "]|trim" * 40 + " }}", "a list outside"),
        ("{{ node.ip" + "|trim" * 160 + " }}", "too deeply"),
        ("{{ host.cpus > 1e999 }}", "too large"),
        ("x" * 70000, "64 KiB"),
    ],
    ids=lambda text: text[:30],
)
def test_anything_else_is_refused_with_its_cause(text, said):
    with pytest.raises(BadTemplate, match=said):
        render(text.encode(), VALUES)
