"""The parts of the API that are about a worker's life after its join."""

import calendar
import re
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import Field

from bke_operator.api.base import IntOrString, Model, Object
from bke_operator.api.selectors import matches
from bke_operator.api.staging import DrainRule, amount

DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


class Window(Model):
    """A time of the week or the month in which automatic work may begin."""

    days: tuple[str, ...] = ()
    """The days on which it opens, such as Sat or Saturday. By default, all."""
    weeks: Annotated[tuple[Annotated[int, Field(ge=-5, le=5)], ...], Field(max_length=10)] = ()
    """Only the first, second and so on of those days in each month. -1 is the last."""
    days_of_month: Annotated[
        tuple[Annotated[int, Field(ge=-31, le=31)], ...], Field(max_length=62)
    ] = ()
    """Only these days of each month. -1 is the last."""
    except_dates: Annotated[tuple[str, ...], Field(max_length=400)] = ()
    """Dates on which it is closed, as in "2027-12-24" or "2027-12-20/2028-01-06"."""
    start: str
    """When it opens, as in "22:00"."""
    end: str
    """When it closes. If that is not after start, on the next day."""
    time_zone: str = "UTC"
    """A name such as Europe/Berlin. Default UTC."""

    def is_open(self, now: datetime) -> bool:
        """Tell whether the window is open, by the wall clock in its time zone.

        One that cannot be read, which admission denies, never is.
        """
        start, end, zone = minutes(self.start), minutes(self.end), time_zone(self.time_zone)
        if start is None or end is None or not zone:
            return False
        local = now.astimezone(zone)
        minute = local.hour * 60 + local.minute
        opened = local if minute >= start else local - timedelta(days=1)
        within = (minute - start) % 1440 < ((end - start) % 1440 or 1440)
        return within and self._opens_on(opened.date()) and not self._leaves_out(local.date())

    def _opens_on(self, day: date) -> bool:
        left = calendar.monthrange(day.year, day.month)[1] - day.day
        rules = (
            ({day.weekday()}, set(map(weekday, self.days))),
            ({(day.day + 6) // 7, -1 - left // 7}, self.weeks),
            ({day.day, -1 - left}, self.days_of_month),
        )
        is_named = all(not given or not its.isdisjoint(given) for its, given in rules)
        return is_named and not self._leaves_out(day)

    def _leaves_out(self, day: date) -> bool:
        return any(not span or span[0] <= day <= span[1] for span in map(dates, self.except_dates))


def dates(text: str) -> tuple[date, date] | None:
    """Read one date, or a first and a last with a slash between them."""
    try:
        given = [datetime.fromisoformat(part.strip()).date() for part in text.split("/", 1)]
    except ValueError:
        return None
    return (given[0], given[-1]) if given[0] <= given[-1] else None


def minutes(text: str) -> int | None:
    match = re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])|24:00", text.strip())
    return int(match[1] or 0) * 60 + int(match[2] or 0) if match else None


def weekday(text: str) -> int | None:
    typed = text.strip().lower()
    return next((n for n, day in enumerate(DAYS) if len(typed) > 2 and day.startswith(typed)), None)


def time_zone(name: str) -> ZoneInfo | None:
    try:
        return ZoneInfo(name.strip() or "UTC")
    except (LookupError, ValueError, OSError):
        return None


RepairStep = Literal["Restart", "Reboot", "PowerCycle", "Fence"]
POWER_STEPS = ("PowerCycle", "Fence")


class NodeCondition(Model):
    """A condition of a Node, such as one of node-problem-detector's."""

    type: Annotated[str, Field(min_length=1, max_length=316)]
    """Its type, as in KernelDeadlock."""
    status: Literal["True", "False", "Unknown"] = "True"
    """The status that means trouble, in quotes. Default "True"."""


class Repair(Model):
    """What is done about a worker that stays NotReady or unhealthy. Its host is never reset."""

    after_seconds: Annotated[int, Field(ge=1, le=7 * 86400)] = 300
    """How long the trouble must have lasted before each step. Default 300."""
    min_healthy: IntOrString = "51%"
    """Nothing is repaired unless this many workers, or this share, are healthy. Default 51%."""
    steps: Annotated[tuple[RepairStep, ...], Field(max_length=8)] = ("Restart", "Reboot")
    """What to try, in order: Restart of containerd and the kubelet, Reboot, PowerCycle, or Fence,
    which also lets its Pods and volumes move. Default: Restart and Reboot."""
    conditions: Annotated[tuple[NodeCondition, ...], Field(max_length=32)] = ()
    """Conditions that start a repair of a Node that is still Ready."""

    @property
    def uses_bmc(self) -> bool:
        return any(step in POWER_STEPS for step in self.steps)

    def unhealthy_conditions(self, conditions: Mapping[str, str]) -> list[str]:
        """Name those of a Node's conditions that call for a repair."""
        return [each.type for each in self.conditions if conditions.get(each.type) == each.status]

    def is_healthy(self, ready: int, workers: int) -> bool:
        least = amount(self.min_healthy, workers)
        return least is not None and ready >= least


class Drain(Model):
    """How a worker is emptied of its Pods."""

    timeout_seconds: Annotated[int, Field(ge=1, le=30 * 86400)] = 1800
    """How long a drain may stay blocked. The worker then returns to service, and the next one
    goes. No Pod is ever forced out for this. Default 1800."""
    rules: tuple[DrainRule, ...] = ()
    """Exceptions for some Pods. For each Pod, the first rule that selects it applies."""

    def action_for(self, pod: Object) -> str:
        """Return the action of the first rule that selects a Pod, if any does."""
        namespace, labels = pod["metadata"]["namespace"], pod["metadata"].get("labels", {})
        for rule in self.rules:
            selected = not rule.pod_selector or matches(rule.pod_selector.dump(), labels)
            if selected and namespace in (rule.namespaces or [namespace]):
                return rule.action
        return ""

    def exempts(self, pod: Object) -> bool:
        """Tell whether the admin has said that nothing is to wait for this Pod's workload."""
        return self.action_for(pod) == "Evict"


class StoppedChange(Model):
    """An update, upgrade or patch that has failed, and that no further worker gets."""

    operation: Literal["Update", "Upgrade", "Patch"]
    """Update, Upgrade or Patch."""
    worker: str
    """The BKENode on which it failed."""
    uid: str = ""
    """That BKENode's UID."""
    inputs: str
    """A digest of the cluster's settings or version. The rollout goes on when that changes."""
    harmful: str = ""
    """A digest of that worker's own settings or version, if a proof has shown them to do harm."""


class Patches(Model):
    """The updates of the host's own packages that wait."""

    all: int | None = None
    """How many there are. It is absent if that is not known."""
    security: int | None = None
    """How many of them are security updates."""
    held_back: tuple[str, ...] = ()
    """The first 100 packages that have an update which no patch installs, for a hold, a pin or a
    conflict. They are not counted."""
    problem: str = ""
    """Why the updates could not be counted, or not all of them."""


class Evidence(Model):
    """The host's last logs from before a repair step, with secrets taken out."""

    taken_at: str
    """When they were read."""
    before: str
    """The step."""
    logs: str = ""
    """At most 8 KiB from the kernel, containerd and the kubelet."""


class HostStatus(Model):
    """What the host said when the operator last probed it."""

    checked_at: str
    """When that was."""
    login: str = ""
    """A digest of the credentials that were tried."""
    settings: str = ""
    """A digest of the settings that it was compared with."""
    failure: str = ""
    """Why the probe failed, as one word for programs."""
    problem: str = ""
    """What is wrong with the host, or with reaching it."""
    differences: tuple[str, ...] = ()
    """What an update would change."""
    immutable: tuple[str, ...] = Field((), alias="fixed")
    """What differs from the spec, and cannot change while the host is a worker."""
    reboot_required: bool = False
    """Whether its package manager asks for a reboot."""
    is_idle: bool = Field(False, alias="idle")
    """Whether it was seen to run no container."""
    obstacle: str = ""
    """Why the host cannot be updated or taken over."""
    patches: Patches | None = None
    """The package updates that are waiting to be installed."""
    upkeep: str = ""
    """A digest of the patch policy and the BMC that it was probed for."""
    power_problem: str = ""
    """Why its BMC cannot be used."""
