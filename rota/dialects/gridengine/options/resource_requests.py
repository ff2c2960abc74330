"""`-l`, `-q` and `-pe` as rota's options, by the built-in vocabulary and the site's."""

from __future__ import annotations

import math

from rota.dialects.gridengine import standard_names
from rota.dialects.gridengine.errors import Rejection
from rota.dialects.gridengine.options import values
from rota.dialects.gridengine.options.parser import overridden
from rota.model.errors import suggestion
from rota.model.units import format_size
from rota.model.wildcards import matches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Fields = dict[str, Any]

TO_ACCEPT = "To accept it, an operator adds to rota.yaml:\n  "

_SHORT_NAMES = {
    "a": "arch", "p": "num_proc", "mt": "mem_total", "mu": "mem_used", "sf": "swap_free",
    "su": "swap_used", "la": "load_avg", "nla": "np_load_avg",
}  # fmt: skip
_UNENFORCED = [f"{level}_{what}" for level in "hs" for what in ("fsize", "stack", "core")]
_KINDS = {"size": "a memory", "time": "a time", "number": "a numeric", "flag": "a boolean"}


class Demands:
    """`site` is the cluster's answer on its vocabulary. `sums` tell how memory was counted."""

    def __init__(self, given: Fields, site: Fields) -> None:
        self._site, self._settings = site, site["gridengine"]
        self.notes: list[str] = []
        self.sums: list[str] = []
        self.options: Fields = {"prefer": [], "host": []}
        self._wanted: dict[str, str] = {}  # by resource
        self._written: dict[str, tuple[str, str]] = {}  # by resource or meaning: a name and value
        self._queues: list[str] = list(given.get("q", ()))
        self._amounts: dict[str, list[tuple[str, float]]] = {}  # by meaning, with their names

        for name, text in given.get("hard", {}).items():
            self._demand(name, text)
        self.options["resource"] = list(self._wanted.items())
        for name, text in given.get("soft", {}).items():
            self._wish(name, text)
        self._choose_queues(given.get("soft_q", ()))
        least = self._choose_slots(given.get("pe"))
        self._limit_time()
        self._limit_memory(least)
        if gpus := [
            amount * (least if self._is_per_slot(name) else 1)
            for name, amount in self._amounts.get("gpus", ())
        ]:
            self.options["gpus"] = max(gpus)
        if "gpu_type" in self.options and not self.options.get("gpus"):
            self.options["gpus"] = 1

    def _look_up(self, name: str, text: str) -> tuple[str | None, str | None]:
        """What a name means, and the resource that it is. It can be both."""
        resource = self._site["aliases"].get(name) or _SHORT_NAMES.get(name, name)
        is_own = resource in self._site["own"]
        words = (name, resource) if is_own else (name,)
        tables = self._settings["resources"], standard_names.RESOURCES
        meaning = next((table[word] for table in tables for word in words if word in table), None)
        if is_own or (meaning is None and resource in self._site["types"]):
            return meaning, resource
        if meaning is None and name in _UNENFORCED:
            self.notes.append(f"rota does not enforce {name}")
        elif meaning is None:
            raise Rejection(f'unknown resource "{name}"', self._advice(name, text))
        return meaning, None

    def _advice(self, name: str, text: str) -> str:
        known = [*self._site["types"], *self._settings["resources"], *standard_names.RESOURCES]
        hint = suggestion(name, known)
        kind = "flag" if values.truth(text) is not None else "string"
        if text.isdigit():
            kind = "number"
        elif values.size(text) is not None:
            kind = "size"
        example = {"flag": "true", "size": text.upper()}.get(kind, _quoted(text))
        return (
            f"{hint.strip(' ()').capitalize()}\n"
            * ("did you mean" in hint)
            + "To accept it, an operator adds one of these to rota.yaml:\n"
            f'  resources: {{{_quoted(name)}: {{type: {kind}, hosts: {{"*": {example}}}}}}}\n'
            f"  gridengine: {{resources: {{{_quoted(name)}: ignored}}}}  # or memory, time, gpus"
        )

    def _demand(self, name: str, text: str) -> None:
        meaning, resource = self._look_up(name, text)
        if resource is not None:
            self._note_repeat(resource, name, text)
            self._wanted[resource] = self._value(name, resource, text)
        elif meaning in ("host", "gpu_type"):
            self._note_repeat(meaning, name, text)
        if meaning == "host":
            self.options["host"] = [text]
        elif meaning == "queue":
            self._queues.append(text)
        elif meaning == "gpu_type":
            self.options["gpu_type"] = text
        elif meaning not in (None, "ignored"):
            kind = "size" if "memory" in meaning else "time" if "time" in meaning else "number"
            if kind != "number" and text == "TRUE":
                self.notes.append(f"{name} has no value, and is ignored")
            elif 0 < (amount := _amount(name, kind, text)) < math.inf:
                self._amounts.setdefault(meaning, []).append((name, amount))
            elif not amount and kind == "time":
                self.notes.append(f"{name} is 0, which is taken as no limit")

    def _note_repeat(self, what: str, name: str, text: str) -> None:
        """Of two names for what has one value, the later counts."""
        earlier_name, earlier_text = self._written.get(what, (name, text))
        if earlier_text != text:
            self.notes.append(overridden(f"-l {name}", f"-l {earlier_name}={earlier_text}"))
        self._written[what] = name, text

    def _wish(self, name: str, text: str) -> None:
        meaning, resource = self._look_up(name, text)
        if resource is not None:
            self.options["prefer"].append((resource, self._value(name, resource, text)))
        elif meaning in ("host", "queue"):
            self.options["prefer"].append(("hostname" if meaning == "host" else "qname", text))
        elif meaning not in (None, "ignored"):
            self.notes.append(f"{name} has no effect as a soft request")

    def _value(self, name: str, resource: str, text: str) -> str:
        if (kind := self._site["types"][resource]) == "string":
            return text
        amount = min(_amount(name, kind, text), 2.0**59)
        if kind == "flag":
            return "true" if amount else "false"
        return {"size": f"{amount:.0f}B", "time": f"{amount:f}s"}.get(kind, f"{amount:.15g}")

    def _choose_queues(self, wishes: list[str]) -> None:
        known = self._site["queues"]
        for entry in (*self._queues, *wishes):
            pattern, _, hosts = entry.partition("@")
            is_known = any(matches(pattern or "*", name) for name in known)
            group = (
                hosts[1:]
                if hosts.startswith("@") and hosts[1:].replace("_", "").isalnum()
                else None
            )
            if not is_known or (group and group not in self._site["host_groups"]):
                lines = f"queues: {{{_quoted(pattern.replace('*', ''))}: {{}}}}"
                lines = f"host_groups: {{{group}: [HOST, ...]}}" if is_known else lines
                advice = f"The queues are {', '.join(known)}. {TO_ACCEPT}{lines}"
                raise Rejection(
                    f'Job was rejected because job requests unknown queue "{entry}"', advice
                )
        if self._queues:
            self.options["queue"] = ",".join(self._queues)
        if wishes:
            queues, _, places = zip(*(entry.partition("@") for entry in wishes), strict=True)
            self.options["prefer"].append(("qname", "|".join(each or "*" for each in queues)))
            if all(places) and not any("@" in each for each in places):
                self.options["prefer"].append(("hostname", "|".join(places)))
            elif any(places):
                self.notes.append("of the soft -q, only the queues count, and not their hosts")

    def _choose_slots(self, parallel: list[str] | None) -> int:
        if parallel is None:
            self.options["cpus"] = cpus = math.ceil(
                max((n for _, n in self._amounts.get("cpus", ())), default=1)
            )
            return cpus
        name, text = parallel
        (least, most), *larger = values.slot_ranges(text)
        if least < 1:
            raise Rejection('"job" rejected: pe range must be greater than zero')
        for word, count in self._amounts.get("cpus", ()):
            if (count, count) != (least, most):
                self.notes.append(f"-l {word} has no effect, since -pe gives the slots")
        if larger:  # one range over them all could give a count that is in a gap
            taken = f"{least}-{most}" if most > least else least
            self.notes.append(f"rota takes one range of slots, so of {text} the job gets {taken}")
        self.options |= {"pe": self._environment(name), "slots": (least, most)}
        return least

    def _environment(self, name: str) -> str:
        rules: dict[str, object] = self._site["environments"]
        if any(matches(name, known) for known in rules):
            return name
        if name in self._settings["environments"]:
            return str(self._settings["environments"][name])
        for names, rule in (
            (standard_names.ONE_HOST_ENVIRONMENTS, "one_host"),
            (standard_names.SPREAD_ENVIRONMENTS, "fill_up"),
        ):
            if name in names and (alike := [known for known in rules if rules[known] == rule]):
                return alike[0]
        raise Rejection(
            f'job rejected: the requested parallel environment "{name}" does not exist',
            f"The environments are {', '.join(rules)}. {TO_ACCEPT}"
            f"gridengine: {{environments: {{{_quoted(name)}: {next(iter(rules), 'smp')}}}}}",
        )

    def _limit_time(self) -> None:
        for hard in ("time", "cpu_time"):
            for meaning in (hard, f"soft_{hard}"):
                if meaning in self._amounts:
                    self.options[meaning] = min(
                        min(amount for _, amount in self._amounts[meaning]), 2.0**36
                    )
            if self.options.get(f"soft_{hard}", 0) >= self.options.get(hard, math.inf):
                del self.options[f"soft_{hard}"]  # the hard limit comes first

    def _limit_memory(self, slots: int) -> None:
        """Several names for it do not add up: the largest counts."""
        totals = {}
        for meaning in ("memory", "soft_memory"):
            each = [
                (n * (slots if self._is_per_slot(name) else 1), name, n)
                for name, n in self._amounts.get(meaning, ())
            ]
            if each:
                totals[meaning] = max(each)
        if "memory" in totals:
            total, name, amount = totals["memory"]
            if self._is_per_slot(name) and "pe" in self.options:
                self.options["slot_memory"] = min(math.ceil(amount), 2**59)
                self.sums.append(
                    f"{name}={format_size(amount)} counts for each of {slots} slots: "
                    f"{format_size(total)} in all"
                )
            else:
                self.options["memory"] = min(math.ceil(total), 2**59)
                self.sums.append(f"{name} asks for {format_size(total)} in all on each host")
        if (
            "soft_memory" in totals
            and totals["soft_memory"][0] < totals.get("memory", (math.inf,))[0]
        ):
            self.options["soft_memory"] = min(math.ceil(totals["soft_memory"][0]), 2**59)

    def _is_per_slot(self, name: str) -> bool:
        return bool(self._settings["per_slot"].get(name, name in standard_names.PER_SLOT))


def _amount(name: str, kind: str, text: str) -> float:
    amount = values.seconds(text) if kind == "time" else values.size(text)
    if (truth := values.truth(text)) is not None and kind in ("number", "flag"):
        amount = float(truth)
    if amount is None:
        raise Rejection(f'attribute "{name}" is not {_KINDS[kind]} value')
    return amount


def _quoted(text: str) -> str:
    is_plain = text.replace("_", "").replace(".", "").replace("-", "").isalnum()
    return text if is_plain else "'" + text.replace("'", "''") + "'"
