"""Translates `-l`, `-q` and `-pe` to rota's options, by the standard names and the site's own."""

import math

from rota.dialects.gridengine import Fields, resource_aliases
from rota.dialects.gridengine.errors import JobRejected
from rota.dialects.gridengine.options import values
from rota.dialects.gridengine.options.parser import override_warning
from rota.model.errors import did_you_mean
from rota.model.units import format_size
from rota.model.wildcards import matches

TO_ACCEPT = "To accept it, an operator adds to rota.yaml:\n  "

_SHORT_NAMES = {
    "a": "arch", "p": "num_proc", "mt": "mem_total", "mu": "mem_used", "sf": "swap_free",
    "su": "swap_used", "la": "load_avg", "nla": "np_load_avg",
}  # fmt: skip
_UNENFORCED = ("h_fsize", "h_stack", "h_core", "s_fsize", "s_stack", "s_core")
_TYPE_NAMES = {"size": "a memory", "time": "a time", "number": "a numeric", "flag": "a boolean"}
_MAX_AMOUNT = 2**59
_MAX_SECONDS = 2.0**36


class ResourceRequests:
    """Holds rota's `options` for what a job requests, and warnings in `notes`.

    `site` is the reply to `site_info`. `memory_notes` explain how the job's memory was counted, and
    are shown if the job fits on no host.
    """

    def __init__(self, given: Fields, site: Fields) -> None:
        self._site, self._settings = site, site["gridengine"]
        self.notes: list[str] = []
        self.memory_notes: list[str] = []
        self.options: Fields = {"prefer": [], "host": []}
        self._resources: dict[str, str] = {}  # the requested value of each of the site's resources
        self._written: dict[str, tuple[str, str]] = {}  # a name and value, by resource or meaning
        self._queues: list[str] = list(given.get("q", ()))
        self._amounts: dict[str, dict[str, float]] = {}  # by meaning, and then by the name in -l

        for name, text in given.get("hard", {}).items():
            self._add_hard_request(name, text)
        self.options["resource"] = list(self._resources.items())
        for name, text in given.get("soft", {}).items():
            self._add_soft_request(name, text)
        self._set_queues(given.get("soft_q", ()))
        slots = self._set_slots(given.get("pe"))
        self._set_time_limits()
        self._set_memory_limits(slots)
        if "gpus" in self._amounts:
            self.options["gpus"], _ = self._largest_total("gpus", slots)
        elif "gpu_type" in self.options:
            self.options["gpus"] = 1

    def _look_up(self, name: str, text: str) -> tuple[str | None, str | None]:
        """Returns the name's built-in meaning and the resource that it names. It can have both."""
        resource = self._site["aliases"].get(name) or _SHORT_NAMES.get(name, name)
        is_site_defined = resource in self._site["own"]
        words = (name, resource) if is_site_defined else (name,)
        tables = self._settings["resources"], resource_aliases.RESOURCES
        meaning = next((table[word] for table in tables for word in words if word in table), None)
        if is_site_defined or (meaning is None and resource in self._site["types"]):
            return meaning, resource
        if meaning is None and name in _UNENFORCED:
            self.notes.append(f"rota does not enforce {name}")
        elif meaning is None:
            raise JobRejected(f'unknown resource "{name}"', self._advice_on_unknown(name, text))
        return meaning, None

    def _advice_on_unknown(self, name: str, text: str) -> str:
        kind, example = "string", _quoted(text)
        if text.isdigit():
            kind = "number"
        elif values.parse_size(text) is not None:
            kind, example = "size", text.upper()
        elif values.parse_boolean(text) is not None:
            kind, example = "flag", "true"
        advice = (
            "To accept it, an operator adds one of these to rota.yaml:\n"
            f'  resources: {{{_quoted(name)}: {{type: {kind}, hosts: {{"*": {example}}}}}}}\n'
            f"  gridengine: {{resources: {{{_quoted(name)}: ignored}}}}  # or memory, time, gpus"
        )
        known = [*self._site["types"], *self._settings["resources"], *resource_aliases.RESOURCES]
        hint = did_you_mean(name, known)
        return f"{hint.strip(' ()').capitalize()}\n{advice}" if "did you mean" in hint else advice

    def _add_hard_request(self, name: str, text: str) -> None:
        meaning, resource = self._look_up(name, text)
        if resource is not None:
            self._warn_if_changed(resource, name, text)
            self._resources[resource] = self._resource_value(name, resource, text)
        elif meaning in ("host", "gpu_type"):
            self._warn_if_changed(meaning, name, text)
        if meaning == "host":
            self.options["host"] = [text]
        elif meaning == "queue":
            self._queues.append(text)
        elif meaning == "gpu_type":
            self.options["gpu_type"] = text
        elif meaning not in (None, "ignored"):
            kind = resource_aliases.TYPE_OF_MEANING[meaning]
            if kind != "number" and text == "TRUE":
                self.notes.append(f"{name} has no value, and is ignored")
            elif 0 < (amount := _parse_amount(name, kind, text)) < math.inf:
                self._amounts.setdefault(meaning, {})[name] = amount
            elif not amount and kind == "time":
                self.notes.append(f"{name} is 0, which is taken as no limit")

    def _warn_if_changed(self, key: str, name: str, text: str) -> None:
        """If two names stand for the same resource, the later value wins."""
        earlier_name, earlier_text = self._written.get(key, (name, text))
        if earlier_text != text:
            self.notes.append(override_warning(f"-l {name}", f"-l {earlier_name}={earlier_text}"))
        self._written[key] = name, text

    def _add_soft_request(self, name: str, text: str) -> None:
        meaning, resource = self._look_up(name, text)
        if resource is not None:
            self.options["prefer"].append((resource, self._resource_value(name, resource, text)))
        elif meaning in ("host", "queue"):
            self.options["prefer"].append(("hostname" if meaning == "host" else "qname", text))
        elif meaning not in (None, "ignored"):
            self.notes.append(f"{name} has no effect as a soft request")

    def _resource_value(self, name: str, resource: str, text: str) -> str:
        """Rewrites a value from Grid Engine's notation to rota's."""
        if (kind := self._site["types"][resource]) == "string":
            return text
        amount = min(_parse_amount(name, kind, text), _MAX_AMOUNT)
        if kind == "flag":
            return "true" if amount else "false"
        return {"size": f"{amount:.0f}B", "time": f"{amount:f}s"}.get(kind, f"{amount:.15g}")

    def _set_queues(self, preferred: list[str]) -> None:
        for entry in (*self._queues, *preferred):
            self._check_queue(entry)
        if self._queues:
            self.options["queue"] = ",".join(self._queues)
        if preferred:
            queues, _, hosts = zip(*(entry.partition("@") for entry in preferred), strict=True)
            self.options["prefer"].append(("qname", "|".join(each or "*" for each in queues)))
            if all(hosts) and not any("@" in each for each in hosts):
                self.options["prefer"].append(("hostname", "|".join(hosts)))
            elif any(hosts):
                self.notes.append("of the soft -q, only the queues count, and not their hosts")

    def _check_queue(self, entry: str) -> None:
        known = self._site["queues"]
        pattern, _, hosts = entry.partition("@")
        is_group = hosts.startswith("@") and hosts[1:].replace("_", "").isalnum()
        if not any(matches(pattern or "*", name) for name in known):
            missing = f"queues: {{{_quoted(pattern.replace('*', ''))}: {{}}}}"
        elif is_group and hosts[1:] not in self._site["host_groups"]:
            missing = f"host_groups: {{{hosts[1:]}: [HOST, ...]}}"
        else:
            return
        advice = f"The queues are {', '.join(known)}. {TO_ACCEPT}{missing}"
        raise JobRejected(f'Job was rejected because job requests unknown queue "{entry}"', advice)

    def _set_slots(self, parallel: list[str] | None) -> int:
        """Returns the least number of slots that the job can get."""
        counts = self._amounts.get("cpus", {})
        if parallel is None:
            self.options["cpus"] = cpus = math.ceil(max(counts.values(), default=1))
            return cpus
        name, text = parallel
        (least, most), *larger = values.parse_slot_ranges(text)
        if least < 1:
            raise JobRejected('"job" rejected: pe range must be greater than zero')
        for word, count in counts.items():
            if (count, count) != (least, most):
                self.notes.append(f"-l {word} has no effect, since -pe gives the slots")
        if larger:  # One range over them all could give the job a count that lies in a gap.
            taken = f"{least}-{most}" if most > least else least
            self.notes.append(f"rota takes one range of slots, so of {text} the job gets {taken}")
        self.options |= {"pe": self._parallel_environment(name), "slots": (least, most)}
        return least

    def _parallel_environment(self, name: str) -> str:
        rules: dict[str, object] = self._site["environments"]  # each one's allocation rule
        if any(matches(name, known) for known in rules):
            return name
        if name in self._settings["environments"]:
            return str(self._settings["environments"][name])
        for known, rule in rules.items():
            if rule == resource_aliases.ENVIRONMENTS.get(name):
                return known
        raise JobRejected(
            f'job rejected: the requested parallel environment "{name}" does not exist',
            f"The environments are {', '.join(rules)}. {TO_ACCEPT}"
            f"gridengine: {{environments: {{{_quoted(name)}: {next(iter(rules), 'smp')}}}}}",
        )

    def _set_time_limits(self) -> None:
        for hard, soft in (("time", "soft_time"), ("cpu_time", "soft_cpu_time")):
            for meaning in (hard, soft):
                if meaning in self._amounts:
                    self.options[meaning] = min(*self._amounts[meaning].values(), _MAX_SECONDS)
            if self.options.get(soft, 0) >= self.options.get(hard, math.inf):
                del self.options[soft]  # The job would reach the hard limit first.

    def _set_memory_limits(self, slots: int) -> None:
        total = math.inf
        if "memory" in self._amounts:
            total, name = self._largest_total("memory", slots)
            if self._is_per_slot(name) and "pe" in self.options:
                amount = self._amounts["memory"][name]
                self.options["slot_memory"] = min(math.ceil(amount), _MAX_AMOUNT)
                self.memory_notes.append(
                    f"{name}={format_size(amount)} counts for each of {slots} slots: "
                    f"{format_size(total)} in all"
                )
            else:
                self.options["memory"] = min(math.ceil(total), _MAX_AMOUNT)
                note = f"{name} asks for {format_size(total)} in all on each host"
                self.memory_notes.append(note)
        if "soft_memory" in self._amounts:
            soft_total, _ = self._largest_total("soft_memory", slots)
            if soft_total < total:
                self.options["soft_memory"] = min(math.ceil(soft_total), _MAX_AMOUNT)

    def _largest_total(self, meaning: str, slots: int) -> tuple[float, str]:
        """Several names with one meaning do not add up. Returns the largest total and its name."""
        return max(
            (amount * slots if self._is_per_slot(name) else amount, name)
            for name, amount in self._amounts[meaning].items()
        )

    def _is_per_slot(self, name: str) -> bool:
        return bool(self._settings["per_slot"].get(name, name in resource_aliases.PER_SLOT))


def _parse_amount(name: str, kind: str, text: str) -> float:
    amount = values.parse_seconds(text) if kind == "time" else values.parse_size(text)
    if (boolean := values.parse_boolean(text)) is not None and kind in ("number", "flag"):
        amount = float(boolean)
    if amount is None:
        raise JobRejected(f'attribute "{name}" is not {_TYPE_NAMES[kind]} value')
    return amount


def _quoted(text: str) -> str:
    """Quotes the text for YAML, if it needs that."""
    is_plain = text.replace("_", "").replace(".", "").replace("-", "").isalnum()
    return text if is_plain else "'" + text.replace("'", "''") + "'"
