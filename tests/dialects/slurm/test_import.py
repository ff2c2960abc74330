import random
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from rota.config.site_file import read_settings
from rota.dialects.slurm.importer.convert import run_import
from rota.dialects.slurm.importer.host_patterns import patterns_for
from rota.model.errors import Refused, RotaError
from rota.model.users import Caller
from tests.support.cluster import run_rota

SAMPLES = Path(__file__).parent / "samples"
CONF, DUMP = ((SAMPLES / name).read_text() for name in ("slurm.conf", "accounts.cfg"))
GIB = 1 << 30
ONE_NODE = "NodeName=node CPUs=8\nAccountingStorageEnforce=safe\nPartitionName=p Nodes=node"


def run(conf, dump=None):
    Path("slurm.conf").write_text(conf)
    Path("dump").write_text(dump or "")
    return run_import(Path("slurm.conf"), None if dump is None else Path("dump"))


def imported(conf, dump=None):
    result = run(conf, dump)
    return read_settings(result.yaml.encode(), "rota.yaml"), "\n".join(result.report)


def start(scenario, conf, dump=None, hosts=("node",)):
    scenario.configure(run(conf, dump).yaml)
    for host in hosts:
        scenario.add_host(host, cpus=8, memory=64 * GIB)


def runs(scenario, user, groups=(), **options):
    """Says whether such a job starts now, and leaves it running."""
    try:
        job = scenario.submit(caller=Caller(user, frozenset(groups)), **options)
    except Refused:
        return False
    return scenario.states(job) == ["running"]


def test_the_samples_pass_the_check_and_what_is_lost_is_listed_twice():
    done = run_rota(
        "slurm", "import", SAMPLES / "slurm.conf", "--accounts", SAMPLES / "accounts.cfg"
    )
    Path("rota.yaml").write_text(done.stdout)

    run_rota("config", "check", "rota.yaml")
    for lost in ("partition gpu: MaxNodes=1", "MaxArraySize=10001", "Prolog=", "GrpTRESMins=cpu="):
        assert lost in done.stdout
        assert lost in done.stderr
    assert "AccountingStoragePass" in done.stderr
    assert "not-for-the-report" not in done.stdout + done.stderr
    assert "goes with import" in run_rota("slurm", "link", "x", "--accounts", "y", status=2).stderr


def test_limits_and_priorities_keep_their_values():
    settings, _ = imported(CONF, DUMP)
    usual, gpu, chem, _ = settings.queues.values()

    assert (usual.default, usual.default_time, usual.max_time) == (True, 3600, 2 * 86400)
    assert (usual.default_slot_memory, usual.prolog, chem.max_time) == (2 * GIB, None, None)
    assert (gpu.default_slot_memory, gpu.default_memory) == (None, 16 * GIB)
    assert (gpu.hosts, gpu.max_memory, chem.priority) == (("gpu1", "gpu2"), 60000 << 20, 20)
    assert (settings.jobs.kill_grace, settings.scheduler.first_job_id) == (45, 7000)
    assert (settings.order.weights.tickets, settings.order.weights.urgency) == (10000, 1500)
    assert settings.urgency.waiting_time * 7 * 86400 == pytest.approx(1000, rel=1e-3)
    assert settings.urgency.cpus * 23 * 8 == pytest.approx(500, rel=1e-3)
    assert settings.shares.half_life == 14 * 86400
    assert settings.shares.tree["science"].children["chem"].children["ada"].shares == 5
    assert settings.access.operators == ("root", "cy")  # ada is only an operator of Slurm's kind.


def test_jobs_go_to_the_hosts_that_their_partition_features_and_gres_allow(scenario):
    start(scenario, CONF, DUMP, ["big1", "gpu1", "login", "node19", "node20"])

    def host_of(**options):
        return list(scenario.where(scenario.submit(**options)))

    assert host_of(cpus=8) == ["all@node19"]  # It has a lower weight than big1.
    assert host_of(wants={"features": "avx2&bigmem"}) == ["all@big1"]
    assert host_of(wants={"fpga": 2, "matlab": 2}) == ["all@big1"]
    assert not runs(scenario, "ada", wants={"fpga_xilinx": 1})
    assert not runs(scenario, "ada", wants={"matlab": 1})
    assert not runs(scenario, "ada", cpus=8)  # node20 is drained, and the others are not in `all`.


def test_only_those_whom_slurm_admitted_may_run(scenario):
    start(scenario, CONF, DUMP, ["gpu1", "node01"])

    assert runs(scenario, "ada", ["gpu-users"], queue="gpu")
    assert not runs(scenario, "ada", queue="gpu")
    assert runs(scenario, "ada", queue="chem")
    assert not runs(scenario, "cy", queue="chem")
    assert not runs(scenario, "cy", queue="chem", project="chem")
    assert not runs(scenario, "cy", queue="scavenge")  # bio is below science.
    assert runs(scenario, "ada", queue="scavenge", project="arts")
    assert not runs(scenario, "bob", queue="chem")  # His association is for one partition.
    assert not runs(scenario, "stranger")


def test_a_higher_tier_requeues_a_job_of_a_preemptible_partition(scenario):
    start(scenario, CONF, DUMP, ["node01"])
    low = scenario.submit(cpus=8, queue="scavenge", project="arts")

    assert runs(scenario, "cy", cpus=8)
    assert scenario.states(low) == ["pending"]
    assert not runs(scenario, "ada", queue="chem")  # `all` has PreemptMode=OFF.


@pytest.mark.parametrize("mode", ["PreemptMode=CANCEL", "PreemptMode=REQUEUE JobRequeue=0"])
def test_a_job_that_slurm_would_cancel_is_not_run_again(mode):
    conf = f"PreemptType=preempt/partition_prio {mode}\n{ONE_NODE}\n"
    settings, report = imported(conf + "PartitionName=top Nodes=ALL PriorityTier=2")

    assert settings.queues["top"].subordinates == ()
    assert "these jobs are not preempted" in report


@pytest.mark.parametrize(
    "restriction",
    [
        "AllowAccounts=chem", "DenyAccounts=arts", "AllowQos=high", "DenyQos=normal", "ReqResv=YES",
        "AllocNodes=login", "RootOnly=YES", "State=DOWN", "State=DRAIN", "State=INACTIVE",
        "MaxTime=0", "AllowUsers=bob", "Nodes=", "AllowGroups=lab",
    ],
)  # fmt: skip
def test_a_restricted_partition_never_becomes_open(scenario, restriction):
    preempting = "PreemptType=preempt/partition_prio PreemptMode=SUSPEND,GANG"
    conf = f"{preempting}\n{ONE_NODE} PriorityTier=2 {restriction}\nPartitionName=low Nodes=node"
    start(scenario, conf)

    assert not runs(scenario, "ada", queue="p", project="chem")
    assert runs(scenario, "ada", queue="low")


def test_a_qos_admits_the_users_who_have_it(scenario):
    dump = "Cluster - c:QOS='normal'\nUser - ada\nAccount - a:QOS='+high'\nParent - a\nUser - bob\n"
    start(scenario, f"{ONE_NODE} AllowQos=high", dump + "User - cy:QOS-=high\nUser - di:QOS=low")

    assert [user for user in ("ada", "bob", "cy", "di") if runs(scenario, user)] == ["bob"]


LIMITED = """
    Cluster - 'c':MaxJobs=2
    Account - 'top':GrpTRES=cpu=5,gres/gpu:a100=1,mem=1.50T
    Parent - 'top'
    Account - 'sub':Description='a: b # c'
    User - 'ada':MaxJobs=3
    Parent - 'sub'
    User - 'bob'
    User - 'cy'
    User - 'gone':MaxSubmitJobs=0
"""


def test_group_limits_are_shared_and_max_limits_are_inherited_by_each_user(scenario):
    start(scenario, ONE_NODE, LIMITED)
    settings, report = imported(ONE_NODE, LIMITED)

    assert not runs(scenario, "gone")
    assert [runs(scenario, "bob") for _ in range(3)] == [True, True, False]
    assert [runs(scenario, "ada") for _ in range(3)] == [True, True, True]
    assert not runs(scenario, "cy")
    assert settings.quotas[0].limit == {"cpus": "5", "memory": f"{1536 * 1024}M"}
    assert "account top: GrpTRES=gres/gpu:a100=1" in report


def test_limits_that_slurm_does_not_enforce_are_disabled(scenario):
    start(scenario, ONE_NODE.replace("safe", "associations"), LIMITED)

    assert all(runs(scenario, "bob") for _ in range(6))


def test_names_that_the_share_tree_cannot_hold_are_reported():
    dump = "Account - default\nAccount - ada\nUser - ada:Fairshare=3\nParent - default\nUser - bob"
    settings, report = imported(ONE_NODE, dump)

    assert {name: node.user for name, node in settings.shares.tree.items()} == {
        "bob": True,
        "ada": False,
    }
    assert settings.users["bob"].default_project == "default"
    assert "user ada in root: Fairshare=3" in report


def test_without_weights_jobs_start_in_order_of_submission(scenario):
    start(scenario, ONE_NODE.replace("safe", "none"))
    scenario.submit(cpus=8)
    scenario.set_usage(ada=1e6, bob=1)
    jobs = [scenario.submit(user="ada"), scenario.submit(user="bob")]

    assert scenario.pending_order() == jobs


def test_another_spelling_of_the_file_gives_the_same_settings():
    before, nodes = CONF.split("NodeName=DEFAULT")
    Path("bench nodes.conf").write_text(
        f"nodename = default{nodes}".replace("Feature=avx2,ib", 'FEATURES = "avx2,ib"  # note')
        .replace("[01-20],big1", "[01-10],\\  # note\nnode[11-20],big1")
        .replace("PartitionName", "\tpartitionname"),
        "utf-16",
        newline="\r\n",
    )

    assert imported(f"{before}INCLUDE %c nodes.conf\n")[0] == imported(CONF)[0]


@pytest.mark.parametrize(
    ("conf", "dump", "message"),
    [
        ("KillWait=30", None, "slurm.conf defines no partition"),
        (
            f"{ONE_NODE}\n AllowGroups=lab",
            None,
            "conf:4: AllowGroups=lab: it belongs to a partition",
        ),
        (f"{ONE_NODE} MaxTime=2h", None, "slurm.conf:3: MaxTime=2h: write it as minutes"),
        (f"{ONE_NODE} AllowGroups=a, b", None, 'slurm.conf:3: expected Key=value, but found "b"'),
        (f"{ONE_NODE}[1-", None, "slurm.conf:3: Nodes=.* do not match"),
        (f"{ONE_NODE} AllowAccounts=*", None, "slurm.conf:3: .*rota cannot use"),
        (
            f"{ONE_NODE}\nPartitionName=p",
            None,
            'slurm.conf:4: the partition "p" is defined already',
        ),
        ("Include gone.conf", None, "slurm.conf:1: cannot read gone.conf: No such file"),
        ("Include slurm.conf", None, "slurm.conf:1: slurm.conf includes itself"),
        (ONE_NODE, "", "dump has no users"),
        (ONE_NODE, "Account|User", "dump:1: expected a line such as"),
        (ONE_NODE, "Parent - 'a'", 'dump:1: no earlier line defines the account "a"'),
        (ONE_NODE, "User - 'a:MaxJobs=1", "dump:1: a quote is not closed"),
        (ONE_NODE, "\nUser - a:Fairshare=many", "dump:2: Fairshare=many: .* not a whole number"),
    ],
)
def test_a_mistake_is_refused_with_its_place(conf, dump, message):
    with pytest.raises(RotaError, match=message):
        run(conf, dump)


@pytest.mark.parametrize("seed", range(30))
def test_damaged_files_give_settings_or_a_message(seed):
    chance, texts = random.Random(seed), [CONF, DUMP]
    at = chance.randrange(len(text := texts[seed % 2]))
    texts[seed % 2] = text[:at] + chance.choice("=,:'\"[]\\\n -09*") + text[at + seed % 5 :]
    with suppress(RotaError):
        assert imported(*texts)[0].queues


@pytest.mark.parametrize("seed", range(10))
def test_patterns_match_exactly_the_hosts_that_they_replace(seed):
    every = [
        f"r{rack}n{node:0{width}}" for rack in range(3) for node in range(120) for width in (1, 3)
    ]
    hosts = set(random.Random(seed).sample(every, 70 * seed + 20))
    patterns = patterns_for(sorted(hosts))

    assert {name for name in every if any(fnmatchcase(name, each) for each in patterns)} == hosts
    assert len(patterns_for(f"n{number:04}" for number in range(1, 5000))) == 4
