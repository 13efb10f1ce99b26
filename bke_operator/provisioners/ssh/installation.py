"""What install.sh is given. A host that joins again keeps what others have put on it."""

import shlex
from collections.abc import Iterator, Sequence

from bke_operator.api import tables
from bke_operator.api.checks import Check, Finding
from bke_operator.api.versions import Version
from bke_operator.artifacts import Component
from bke_operator.provisioners.plan import Plan
from bke_operator.provisioners.ssh import drift, settings
from bke_operator.provisioners.ssh.drift import access, kubelet
from bke_operator.provisioners.ssh.drift.configuration import registries, rewrite
from bke_operator.provisioners.ssh.drift.installed import REPLACED, WRITTEN
from bke_operator.provisioners.ssh.files.staging import Transfer, stages
from bke_operator.provisioners.ssh.preflight.facts import SystemFacts
from bke_operator.provisioners.ssh.runner import function, writing
from bke_operator.provisioners.ssh.runtime import full_name
from bke_operator.provisioners.ssh.settings.containerd import CONFIG
from bke_operator.provisioners.ssh.settings.direct import FLAGS_FILE, KUBELET_CONFIG
from bke_operator.provisioners.ssh.settings.registries import CERTS_DIR
from bke_operator.provisioners.ssh.transport.shell import assignments

CLEARING = f"require_ours; keep_edited {KUBELET_CONFIG} {FLAGS_FILE}; leave_cluster"


def script(
    plan: Plan,
    system: SystemFacts,
    has: drift.Installed,
    runtime: Version,
    transfers: Sequence[Transfer],
) -> str:
    """Return the variables and functions that install.sh expects."""
    ways, opening = access.for_join(plan)
    ours = settings.files(plan, system, runtime) | ways
    files, placing = dict(ours), []
    if has.files:
        files[CONFIG] = ("600", rewrite(plan, system, has, runtime).text)
        files = {path: file for path, file in files.items() if not path.startswith(CERTS_DIR)}
        for change in registries(ours, has):
            changed = change.files.items()
            files |= {path: file for path, file in changed if file and path.startswith(CERTS_DIR)}
        placing.append(shlex.join(["keep_edited", *files]))
    images = [each for each in transfers if each.file.component is Component.IMAGE]
    placing += [each.install() for each in transfers if each not in images]
    placing += writing("write_file", files)
    placing += writing("put", {WRITTEN + path: ("600", text) for path, (_, text) in ours.items()})
    placing += opening
    values = assignments(
        modules=" ".join(plan.target.modules),
        stages=stages(transfers),
        keep_swap="yes" if settings.tolerates_swap(plan) else "",
        pause_image=full_name(settings.pause_image(plan)),
    )
    importing = function("import_images", map(Transfer.install, images))
    return values + function("install_files", placing) + importing


def configuration(plan: Plan, system: SystemFacts) -> tables.Table:
    """Return containerd's configuration as the specs alone make it."""
    return tables.read_toml(settings.files(plan, system, Version(2, 1, 0))[CONFIG][1])


def findings(plan: Plan, has: drift.Installed) -> Iterator[Finding]:
    if edited := ", ".join(list(kubelet.edits(plan, has))[:10]):
        seen = f"{KUBELET_CONFIG} has the host's own {edited}, which a new join replaces"
        remedy = f"A copy is kept in {REPLACED}; put back what is still needed"
        yield Finding(Check.KUBELET_CONFIG, seen, "the cluster's settings", remedy, blocks=False)
