"""Requests that are nearly right: values at the edges of what is allowed, and a few past them."""

import json
import math
import random

SITE = """
host_groups: {big: [b]}
resources:
  licence: {consumable: true, cluster: 4, urgency: 10}
  disk: {type: size, consumable: true, per: slot, hosts: {"*": 500G}}
  span: {type: time, hosts: {"*": 1h}}
  colour: {type: string, hosts: {"*": red}}
  whole: {exclusive: true, hosts: {"*": true}}
parallel_environments: {smp: {allocation: one_host}, mpi: {allocation: fill_up}}
checkpoints: {often: {when: loss}}
calendars: {nights: {week: ["mon-fri 8-18 off"]}}
queues:
  all.q: {}
  night: {calendar: nights}
  urgent: {priority: 10, max_time: 1h, hosts: ["@big"], subordinates: [all.q]}
quotas: [{name: each, users: ["*"], each: true, limit: {cpus: 6}}]
shares: {tree: {physics: {shares: 3}, default: {shares: 1}}}
tickets: {functional: 1000}
execution: {container: "run {image} {command}"}
"""
JUNK = [
    None, True, 0, -1, 2**31, 2**63, 2**64, 10**400, 1e308, 5e-324, math.nan, math.inf, "", " ",
    "\0", "a\0b", "\ud800", "\udcff", "é\n\"'", "%s{0}[", "9" * 5000, "*[" * 30_000, [], [[]],
    [None], ["\ud800"], {}, {"": ""}, {"\udcff": "\ud800"},
]  # fmt: skip
_WORDS = ["a", "*", "!a", "a|b", "@big", "@none", "[", "[z-a]", "é", "\udcff", "{job}", "x" * 512]
_COUNTS = [1, 1, 2, 2, 3, 4, 2**31 - 1]
_SIZES = [0, 1, 1 << 30, 2**60 - 1]
_TIMES = [5e-324, 1e-9, 0.5, 60.0, 3600.0, 2.0**37 - 1]
_AMOUNTS = ["1", "0", "-1", "1e18", "nan", "1e-320", "1G", "4000P", "1h", "9" * 400 + "s", "true"]
_RESOURCES = ["licence", "disk", "span", "colour", "whole", "hostname", "mem_free", "qname", "no"]
_STATES = ["pending", "running", "held", "failed"]


class Rubbish:
    def __init__(self, seed, now):
        self.chance = random.Random(seed)
        self.last_job = 1
        self._moments = [0.0, now - 1, now + 5, now + 5000, 2.0**37 - 1]

    def request(self):
        """As it is after the trip through JSON."""
        pick, requests = self.chance.choice, self._requests()
        op = pick([*requests, *["submit"] * 18, "dry_run", *["alter"] * 6, "reserve", "reserve"])
        request = json.loads(json.dumps({"op": op, **requests[op]()}))
        if self.chance.random() < 0.3:
            holder, key = pick(list(_places_in(request)))
            holder[key] = pick(JUNK)
        return request

    def _requests(self):
        pick, some, job = self.chance.choice, self._some, self._id
        token, truth = {"token": self.chance.randbytes(8).hex()}, pick([True, False])
        only = {"since": pick([0, -1e308, 1e308]), "users": some(_WORDS)}
        controls = ("cancel", "hold", "release", "requeue", "suspend", "resume")
        return {
            **dict.fromkeys(controls, lambda: token | {"select": self._select()}),
            **dict.fromkeys(("show", "why", "started", "task_rows"), lambda: {"id": job()}),
            **dict.fromkeys(("queues", "resources", "quotas", "reservations", "latest"), dict),
            "submit": lambda: token | self._submission(),
            "dry_run": lambda: token | self._submission(),
            "alter": lambda: token | self._alteration(),
            "reserve": lambda: token | self._reservation(),
            "unreserve": lambda: token | {"ids": some(_COUNTS)},
            "copy": lambda: token | {"id": job(), "hold": truth},
            "operate": lambda: token | self._operation(),
            "reset": lambda: token | {"path": pick(["/", "physics", *_WORDS])},
            "suitable": lambda: {
                "options": self._options(self._alterable()),
                "users": some(_WORDS),
            },
            "jobs": lambda: {"select": self._select() | {"all": truth}, "grouped": truth},
            "tasks": lambda: {"ids": some(_COUNTS), "names": some(_WORDS), "detailed": truth},
            "attempts": lambda: {
                "ids": pick([None, [job(), job()]]),
                "ended_after": pick([None, 0]),
                **dict.fromkeys(("superseded", "steps", "detailed", "ranked", "grouped"), truth),
            },
            "accounts": dict,
            "usage": lambda: {"by": ["project"], "only": only},
            "history": lambda: {"since": 0, "after": 0, "job": pick([job(), *_WORDS])},
            "past_workload": lambda: {"since": pick([0, -1e308, 1e308]), "after": pick([0, 3])},
            "efficiency": lambda: {"select": self._select(), "by": "job", "only": only},
            "dashboard": lambda: {
                "parts": [
                    "tasks",
                    "jobs",
                    "names",
                    "use",
                    "usage",
                    "waits",
                    "timeline",
                    "efficiency",
                ],
                "period": pick([1, 3600, 2**31]),
                "until": pick(self._moments),
                "text": pick([job(), "²", *_WORDS]),
            },
        }

    def _submission(self):
        pick = self.chance.choice
        values = self._alterable() | {
            "array": ["0-3", "1-8:2,20", "0,2147483647", "1-100000000"] * 2,
            **{kind: [[self._id(), self._id()]] for kind in ("after", "after_any")},
            **{kind: [[self._id()]] for kind in ("after_each", "after_each_end")},
            **{name: [True] for name in ("hold", "now", "bind", "each_host", "java", "ray")},
            **dict.fromkeys(("stdout", "stderr", "container", "tool"), _WORDS),
            **{name: [["a"], ["a=x://\udcff/"], ["x://[/"]] for name in ("stage_in", "stage_out")},
            "checkpoint": ["often", "no"],
            "defer": self._moments,
        }
        options = self._options(values)
        options |= pick([{}] * 9 + [{"array": "1-2", "sweep": [["x", ["\udcff", ""]]]}])
        options |= pick([{}] * 4 + [{"array": "1-4"}])
        fields = {"command": [pick(_WORDS), "{x}"], "cwd": "/\udcff", "umask": 0}
        fields |= {"environment": {"A": pick(_WORDS)}, "options": options}
        fields |= {"must_fit": pick([True, False])}
        return fields | pick([{}, {}, {"dialect": self._extras()}])

    def _alteration(self):
        pick = self.chance.choice
        paths = {"cwd": "/", "stdout": None, "stderr": pick(_WORDS)}
        launch = {"command": ["a"], "interpreter": [], "dialect": self._extras(), **paths}
        waits = {pick(["after_any", "after_each_end"]): [self._id(), self._id()]}
        more = pick([{}, {}, {"first": True}, {"launch": launch}, {"dependencies": waits}])
        fields = {"select": self._select(), "options": self._options(self._alterable())}
        return fields | more | {"must_fit": pick([True, False])}

    def _reservation(self):
        values = self._alterable()
        names = ("at", "cpus", "gpus", "memory", "hosts", "pe", "queue", "resource", "host")
        options = self._options({name: values[name] for name in names})
        return {
            "options": options | {"time": self.chance.choice(_TIMES)},
            "users": self._some(_WORDS),
        }

    def _operation(self):
        pick = self.chance.choice
        return {
            "kind": pick(["disabled", "suspended", "error", "drained"]),
            "is_on": pick([True, False, False]),
            "patterns": [pick(["all.q", "*@a", "a(", "@", "*@@big", "*@(", *_WORDS])],
        }

    def _extras(self):
        return {
            "name": "gridengine",
            "origin": self.chance.choice(['{"user": "ada"}'] * 3 + ["{}", "[", "\udcff"]),
            "variables": {"B": "\udcff"},
            "stdin": None,
            "notify": True,
            "rerunnable": True,
            "mail_on": "abes",
            "mail_to": ["ada"],
        }

    def _alterable(self):
        pick = self.chance.choice
        wants = [[[pick(_RESOURCES), pick(_AMOUNTS + _WORDS[:6])] for _ in range(pick([1, 1, 2]))]]
        return {
            **dict.fromkeys(("name", "project", "gpu_type"), (*_WORDS, None)),
            **dict.fromkeys(("cpus", "hosts", "retries", "job_share", "override_tickets"), _COUNTS),
            **dict.fromkeys(("max_running", "reservation"), (*_COUNTS, None)),
            **dict.fromkeys(("memory", "soft_memory", "slot_memory"), _SIZES),
            **dict.fromkeys(("time", "cpu_time", "soft_time", "soft_cpu_time"), (*_TIMES, None)),
            **dict.fromkeys(("at", "deadline"), (*self._moments, None)),
            **dict.fromkeys(("resource", "prefer"), wants),
            **dict.fromkeys(("host", "exclude_host"), (self._some(_WORDS),)),
            "gpus": [0, 0.001, 0.5, 0.9999, 1, 2**31 - 1],
            "signal": [[9, 1e-9], [10, 30.0], None],
            "queue": ["", "night", "urgent", "all.q,urgent@b", "@a", "*@@big", "*", "!*", "*@@no"],
            "pe": ["smp", "mpi", "*", None],
            "slots": [[1, 2**31 - 1], [2, 5], [5, 2], None],
            "priority": [-1023, 1024],
        }

    def _options(self, values):
        names = self.chance.sample(sorted(values), self.chance.choice([0, 1, 1, 2, 2, 3, 4]))
        options = {name: self.chance.choice(values[name]) for name in names}
        return options | ({"pe": "mpi"} if "slots" in options else {})

    def _select(self):
        by_id = [{"ids": [self._id()]}] * 6
        others = [{"ids": []}, {"names": self._some(_WORDS)}, {"states": self._some(_STATES)}]
        return self.chance.choice(by_id + others)

    def _id(self):
        job = self.chance.choice([0, 10**18 - 1, *[self.last_job] * 8, *range(self.last_job)[-9:]])
        return f"{job}{self.chance.choice(['', '', '', '', '', '.1', '.2-9999999999'])}"

    def _some(self, values):
        return self.chance.sample(values, self.chance.randint(0, 2))


def _places_in(holder):
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(value, dict | list):
            yield from _places_in(value)
