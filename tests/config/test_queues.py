import pytest

from rota.config.site_file import export_settings, read_settings
from rota.model.errors import Invalid

EVERYTHING = """
host_groups: {gpu: [node01, "node1*"]}
calendars: {nights: {timezone: UTC, week: mon-fri 8-18, year: ["2030-12-24 on"]}}
resources:
  licence: {consumable: true, cluster: 4, aliases: lic, queues: {"all.q@@gpu": 2}}
parallel_environments: {four: {allocation: 4, urgency_slots: avg}}
load: {formula: "max(np_load_avg, cpu / 100) - lic", adjustments: {mem_free: 1G}}
queues:
  all.q: {calendar: nights, overrides: {"@gpu": {slots: 2, max_time: 1h, calendar: ""}}}
  urgent: {subordinates: [{queue: all.q, threshold: full}], load_thresholds: {cpu: 90}}
quotas:
  - {users: ["*"], each: true, limit: {cpus: 64}}
  - {name: set, rules: [{users: ada}, {each: [users, hosts], limit: {lic: 1, memory: 1G}}]}
"""


def test_what_is_shown_reads_back_the_same():
    settings = read_settings(EVERYTHING.encode(), "rota.yaml")
    assert read_settings(export_settings(settings)["yaml"].encode(), "shown") == settings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("host_groups:\n a: ['@b']\n b: ['@a']", ":2: host_groups.a: it contains itself: a, b, a"),
        (
            "queues:\n a: {subordinates: b}\n b:\n  subordinates: a",
            ":2: .*its own subordinate: a, b, a",
        ),
        ("queues:\n all.q:\n  subordinates: [al.q]", ':3: .*no queue "al.q" .did you mean "all.q"'),
        ("queues:\n a:\n  subordinates: [{queue: a, acton: x}]", ':3: .*did you mean "action"'),
        ("queues:\n a:\n  overrides: {x: {slot: 1}}", ':3: .*did you mean "slots"'),
        ("queues:\n a:\n  hosts: ['@gpu']", ':3: .*no host group "gpu"'),
        ("queues:\n a:\n  hosts: ['(a|b']", ":3: .*lacks a closing bracket"),
        ("queues:\n a:\n  calendar: day", ':3: .*no calendar "day"'),
        ("queues:\n a:\n  users: '@lab'", ':3: .*no group "lab"'),
        ("queues:\n a:\n  load_thresholds: {load_av: 1}", ':3: .*did you mean "load_avg"'),
        ("queues:\n a:\n  default_time: 2h\n  max_time: 1h", ":3: .*more than max_time"),
        ("queues:\n a,b:", ":2: .*only letters"),
        ("calendars:\n a:\n  week:\n  - mon\n  - mon-fry 8-18", ':5: .*"mon-fry" is not a day'),
        ("calendars:\n a:\n  week: 8-25", ':3: .*"8-25" is not a part of a day'),
        ("calendars:\n a:\n  week: mon 8-9 closed", ":3: .*on, off or suspended"),
        ("calendars:\n a:\n  year: 2030-02-30", ":3: .*is not a date"),
        ("calendars:\n a:\n  timezone: Mars/Base", ":3: .*no time zone"),
        ("load:\n formula: cpu +", ":2: .*is not a formula"),
        ("load:\n formula: __import__('os')", ":2: .*has no place in a formula"),
        ("load:\n formula: 9 ** 9", ":2: .*has no place in a formula"),
        ("load:\n formula: np_load_av", ':2: .*did you mean "np_load_avg"'),
        ("load:\n formula: hostname", ":2: .*is a string"),
        ("resources:\n a:\n  type: size\n  hosts: {x: 5}", ":4: .*has no unit"),
        ("resources:\n a:\n  type: string\n  consumable: true", ":4: .*needs the type number"),
        ("resources:\n a:\n  consumable: true\n  cluster: -1", ":4: .*an amount is 0"),
        ("resources:\n a:\n  per: slot", ":3: .*needs consumable"),
        ("resources:\n a:\n b:\n  aliases: a", ":4: .*name of another resource"),
        ("resources:\n gpus:", ":2: .*built in"),
        ("quotas:\n- users: ada", ":2: .*needs a limit"),
        ("quotas:\n- limit: {cpu: 1}", ':2: .*did you mean "cpus"'),
        ("quotas:\n- each: true\n  limit: {cpus: 1}", ":2: .*needs a filter"),
        ("quotas:\n- queues: al.q\n  limit: {cpus: 1}", ':2: .*did you mean "all.q"'),
        ("parallel_environments:\n a:\n  allocation: 0", ":3: .*number of slots, or one_host"),
        ("jobs:\n submit_hook: hook.py", ":2: .*file.py:function"),
    ],
)
def test_a_mistake_is_refused_with_its_line(text, message):
    with pytest.raises(Invalid, match=f"rota.yaml{message}"):
        read_settings(text.encode(), "rota.yaml")
