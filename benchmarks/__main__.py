import argparse
import json
import os
import statistics
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path

from benchmarks import (
    admission,
    crowded,
    drift,
    fake_nodes,
    far_hosts,
    proofs,
    real_hosts,
    rollout,
    upgrades,
    usage,
)
from benchmarks.measures import Result

Suite = Callable[[int], Iterator[Result]]
WITH_HOSTS: dict[str, Suite] = {
    "first": real_hosts.first_join,
    "baselines": real_hosts.against_script,
    "shaped": real_hosts.on_a_gigabit_link,
    "bytes": real_hosts.bytes_out,
    "ansible": real_hosts.against_ansible,
    "far": far_hosts.join,
    "proofs": proofs.proofs,
    "out-of-service": upgrades.out_of_service,
    "upgrade": partial(upgrades.against_ansible, is_far=False),
    "upgrade-far": partial(upgrades.against_ansible, is_far=True),
    "drift": drift.against_check_mode,
    "no-zstd": real_hosts.without_zstd,
    "large-cluster": partial(real_hosts.in_a_large_cluster, long_leases=True),
    "large-cluster-busy": partial(real_hosts.in_a_large_cluster, long_leases=False),
    "load": partial(admission.under_load, hosts_yield=True),
    "load-competing": partial(admission.under_load, hosts_yield=False),
}
SUITES: dict[str, Suite] = WITH_HOSTS | {
    "thousand": fake_nodes.against_plain_nodes,
    "scale": fake_nodes.at_scale,
    "memory": crowded.memory,
    "rollout": rollout.cost_for_each_node,
    "moves": rollout.moves,
    "rehearsal": rollout.rehearsal,
    "pool": fake_nodes.by_a_pool,
    "usage": usage.scrapes,
    "writes": fake_nodes.api_writes,
}


def row(result: Result) -> str:
    medians = (f"{name} {statistics.median(runs):.1f}" for name, runs in result.runs.items())
    target = verdict = ""
    if result.target is not None:
        target = f"{'≥' if result.at_least else '≤'} {result.target:g}"
        verdict = "met" if result.met else "MISSED"
    detail = ", ".join(medians) if len(result.runs) > 1 else ""
    return (
        f"{result.measure:42} {result.value:8.2f} {result.unit:2}  {target:6} {verdict:6}  {detail}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)}; default: all")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", type=Path, default=Path(__file__).with_name("results.json"))
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")

    results = []
    print(f"{'Measure':42} {'Result':>8}     Target         Medians", flush=True)
    for name in options.suites or SUITES:
        if name in WITH_HOSTS and os.geteuid() != 0:
            print(f"{name}: skipped, since real hosts need root")
            continue
        for result in SUITES[name](options.repeats):
            print(row(result), flush=True)
            results.append(asdict(result) | {"met": result.met})
            report = {"cores": os.cpu_count(), "repeats": options.repeats, "results": results}
            options.json.write_text(json.dumps(report, indent=2, ensure_ascii=False) + "\n")


main()
