"""What the conformance suite leaves out."""

import re
import shlex
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pytest

from rota.protocol.cluster_folder import ClusterFolder
from tests.support.cluster import ROTA, run_rota
from tests.support.waiting import gated, is_alive, lines, open_gate, pid_in, until


def submit(q, options):
    return q(f"qsub -terse -cwd {options}").stdout.strip().partition(".")[0]


def field(text, name):
    return re.search(rf"^{re.escape(name)}:? +(.*?) *$", text, re.MULTILINE)[1]


def test_notify_warns_the_rank_of_a_step_once(q, cluster):
    Path("rank.sh").write_text(f"trap 'echo USR2 >> got' USR2; {gated('rank')}")
    Path("job.sh").write_text(f"trap : USR2; {shlex.join(ROTA)} step sh rank.sh")
    job = submit(q, "-notify job.sh")
    pid_in("rank.started")
    q(f"qdel {job}")
    until(lambda: lines("got"))
    open_gate("rank")
    assert [step["exit_code"] for step in cluster.api.job(job).wait().steps] == [0]
    assert lines("got") == ["USR2"]


def test_a_lower_priority_starts_later_and_equals_as_they_came(q, cluster):
    submit(q, f"-pe smp 4 -b y '{gated('go')}'")
    jobs = [
        submit(q, f"{options} -pe smp 4 -b y 'echo $JOB_ID >> order'")
        for options in ("-p -500", "", "")
    ]
    expected = [*jobs[1:], jobs[0]]
    assert [line.split()[0] for line in q("qstat -s p").stdout.splitlines()[2:]] == expected
    open_gate("go")
    cluster.api.wait(jobs)
    assert lines("order") == expected


def test_qdel_ends_every_descendant_before_the_slot_is_handed_on(q, cluster):
    job = submit(q, "-pe smp 4 -b y 'setsid sleep 600 & echo $! > pid; sleep 600'")
    pid = pid_in("pid")
    following = submit(q, f"-b y '! kill -0 {pid}'")
    q(f"qdel {job}")
    assert (cluster.api.job(following).wait().state, is_alive(pid)) == ("succeeded", False)


def test_a_limit_can_be_caught_and_is_recorded_as_grid_engine_would(q, cluster):
    job = submit(q, "-l h_rt=1 -b y 'trap \"touch caught; exit\" TERM; sleep 60 & wait'")
    assert cluster.api.job(job).wait().reason == "time_limit"
    record = q(f"qacct -j {job}").stdout
    assert (field(record, "failed")[:2], field(record, "exit_status")[:3]) == ("37", "137")
    assert Path("caught").exists()


def test_memory_that_fits_no_host_is_accepted_with_the_sum(q):
    told = q("qsub -pe smp 4 -l h_vmem=3G -b y true").stderr
    assert "no suitable queues" in told
    assert "h_vmem=3G counts for each of 4 slots: 12G in all" in told
    assert (
        "h_rss asks for 12G in all"
        in q("qsub -pe smp 4 -l h_rss=12288M,mem_free=1M -b y true").stderr
    )
    assert "no suitable queues" in q("qsub -w v -l arch=sparc -b y true", status=1).stderr


@pytest.mark.parametrize(
    "text", [b"#$ -N odd\r\necho ran\r\n", b"\xef\xbb\xbf#!/bin/sh\n#$ -N odd\necho ran\n"]
)
def test_a_script_with_crlf_or_a_byte_order_mark_runs_with_a_note(q, text):
    Path("job.sh").write_bytes(text)
    assert "the job's copy has" in q("qsub -cwd -sync y -o out job.sh").stderr
    assert lines("out") == ["ran"]


@pytest.mark.parametrize(
    ("first", "options", "shell"),
    [("#!/bin/bash", "-S /bin/sh", "sh"), ("#!/bin/bash", "", "bash"), ("", "", "sh")],
)
def test_the_interpreter_is_that_of_dash_s_or_the_first_line_or_sh(q, first, options, shell):
    q(f"qsub -cwd -sync y -o out {options}", stdin=f"{first}\ncat /proc/$$/comm\n")
    assert lines("out") == [shell]


@pytest.mark.parametrize(
    ("options", "words", "config"),
    [
        ("-l highp", 'unknown resource "highp"', "resources: {highp: {type: flag"),
        ("-l scratch=5G", 'unknown resource "scratch"', "resources: {scratch: {type: size"),
        ("-q long.q", 'unknown queue "long.q"', "queues: {long.q"),
        ("-pe 8way 2", 'parallel environment "8way" does not exist', "gridengine: {environments"),
        ("-ckpt restart", 'environment "restart" does not exist', "checkpoints: {restart"),
    ],
)
def test_an_unknown_name_is_refused_with_the_config_that_does_accept_it(
    q, configure, options, words, config
):
    told = q(f"qsub {options} -b y true", status=1).stderr
    assert words in told
    configure(next(line for line in told.splitlines() if config in line))
    assert q(f"qsub -cwd -sync y {options} -b y true").stderr == ""


def test_a_site_has_its_own_names_and_defaults(q, cluster, configure):
    configure("""
        gridengine: {request: ["-l ram=1G -cwd"], resources: {ram: memory}, per_slot: {ram: true}}
        resources: {matlab: {consumable: true, cluster: 1, aliases: ml}}
    """)
    record = cluster.api.job(submit(q, "-h -pe smp 2 -l ml=1 -soft -l h=x -b y true")).record()
    assert (record.slot_memory, record.resources, record.preferred) == (
        1 << 30,
        {"matlab": "1"},
        {"hostname": "x"},
    )
    assert cluster.api.job(submit(q, "-clear -terse -h -b y true")).record().slot_memory is None
    assert "gc:matlab=1" in q("qstat -F matlab").stdout


def test_mail_goes_through_the_sites_command_and_without_one_qsub_says_so(q, configure):
    for address in ("/etc/motd", "'|id'"):
        assert "not a mail address" in q(f"qsub -m e -M {address} -b y true", status=1).stderr
    assert "no mail will be sent" in q("qsub -h -m e -b y true").stderr
    Path("mailer").write_text(f'exec >> {Path.cwd()}/mail; printf "%s|" "$@"; grep Exit || echo')
    configure(f"jobs: {{mailer: sh {Path.cwd()}/mailer}}")
    job = submit(q, "-m be -M a@x.org,b@x.org -N '$(id)' -b y exit 4")
    until(lambda: len(lines("mail")) == 2 and Path("mail").read_text().endswith("\n"))
    assert lines("mail") == [
        f"-s|Job {job} ($(id)) Started|a@x.org|b@x.org|",
        f"-s|Job {job} ($(id)) Complete|a@x.org|b@x.org| Exit Status      = 4",
    ]
    assert "not a mail address" in q("qsub -m e -M -oops -b y true", status=1).stderr


def test_array_dependencies_follow_chunks_and_any_end(q):
    first = submit(q, f"-t 1-4 -b y '[ $SGE_TASK_ID != 3 ] || {{ {gated('go')}; }}; exit 1'")
    second = submit(q, f"-t 1-4:2 -hold_jid_ad {first} -b y 'touch done.$SGE_TASK_ID'")
    until(Path("done.1").exists)
    assert re.search(rf"^ *{second} .* hqw .* 3$", q("qstat").stdout, re.MULTILINE)
    open_gate("go")
    until(Path("done.3").exists)
    held = submit(q, "-h -t 1-4 -b y true")
    assert "same range" in q(f"qsub -t 1-9 -hold_jid_ad {held} -b y true", status=1).stderr


def test_qalter_changes_resources_and_dependencies_and_qresub_copies(q, cluster):
    first, second = (
        submit(q, "-h -b y true"),
        submit(q, "-h -l h_rt=60,h_vmem=1G -v A=0 -b y 'echo $A $B'"),
    )
    q(f"qalter -l h_rt=120 -pe smp 2 -v A=1,B=2 -o out -hold_jid {first} {second}")
    record = cluster.api.job(second).record()
    assert (record.time_limit, record.memory, record.cpus, record.after_any) == (
        120,
        None,
        2,
        [first],
    )
    assert "its own jobnet predecessor" in q(f"qalter -hold_jid {second} {first}", status=1).stdout
    assert field(q(f"qstat -j {first}").stdout, "jid_successor_list") == second

    copy = q(f"qresub {second}").stdout.split()[2]
    q(f"qalter -h U {first} {second} {copy}")
    cluster.api.wait([second, copy])
    assert lines("out") == ["1 2", "1 2"]


def test_qmod_reschedules_only_what_may_run_again(q):
    once, again = (
        submit(q, f"-r {each} -b y 'echo $RESTARTED >> {each}; sleep 60'") for each in "ny"
    )
    until(lambda: lines("n") and lines("y"))
    assert "not rerunable" in q(f"qmod -rj {once}").stdout
    q(f"qmod -rj {again}")
    until(lambda: lines("y") == ["0", "1"])
    assert " Rr " in q("qstat").stdout


def test_qrsub_reserves_for_qsub(q):
    key = q("qrsub -d 0:10:0 -pe smp 2 -N course").stdout.split()[3]
    try:
        assert "2/0/4" in q("qstat -f").stdout
        assert "no suitable queues" in q("qrsub -d 60 -pe smp 3", status=1).stdout
        q(f"qsub -cwd -sync y -ar {key} -pe smp 2 -b y true")
    finally:
        q(f"qrdel {key}")
    assert f"id {key} is invalid" in q(f"qsub -ar {key} -b y true", status=1).stderr


def test_every_view_holds_odd_names_as_text(q, cluster):
    name = "<a&'b\">"
    running = submit(q, f"-N {shlex.quote(name)} -t 1-2 -pe smp 2 -l h_rt=600 -b y sleep 60")
    cluster.submit("--hold", "--name", "\x1b[31m", "true")
    for options in (
        "",
        "-f -F",
        "-ext -r -urg -pri",
        "-g c",
        "-g d",
        "-g t",
        "-s z",
        "-q all.q -l h_vmem=1G",
        f"-j {running}",
        "-j",
    ):
        assert "\x1b" not in q(f"qstat {options}").stdout
        ElementTree.fromstring(q(f"qstat -xml {options}").stdout)
    assert ElementTree.fromstring(q("qstat -xml").stdout).findtext("*/job_list/JB_name") == name
    assert ElementTree.fromstring(q("qhost -xml -q -j -F").stdout).find("host/job") is not None
    assert q("qhost -j -q -F").stdout.count("MASTER") == 2
    assert q("qselect -pe smp -l h_rt=60").stdout.startswith("all.q@")
    q("qselect -l h_vmem=1T", status=1)


def test_qacct_sums_up_and_has_no_hidden_window(q):
    job = q("qsub -terse -cwd -sync y -P genome -A grant -N billed -b y true").stdout.split()[0]
    assert re.search(r"^genome +\d", q("qacct -P").stdout, re.MULTILINE)
    assert field(q("qacct -j 'bill*' -A grant").stdout, "jobnumber") == job
    q(
        f"qacct -j {job} -e {time.strftime('%Y%m%d%H%M', time.localtime(time.time() - 120))}",
        status=1,
    )


def test_a_job_that_ended_just_before_midnight_long_ago_is_found(q, cluster):
    job = q("qsub -terse -cwd -sync y -b y true").stdout.split()[0]
    ended = time.mktime((2001, 12, 31, 23, 59, 59, 0, 0, -1))
    with (
        closing(
            sqlite3.connect(ClusterFolder(cluster.env["ROTA_HOME"]).store, timeout=30)
        ) as store,
        store,
    ):
        store.execute(
            "UPDATE records SET started_at = ?, ended_at = ? WHERE job = ?", (ended, ended, job)
        )
    assert field(q(f"qacct -j {job}").stdout, "end_time") == "Mon Dec 31 23:59:59 2001"


def test_rota_submit_reads_grid_engines_lines_too(cluster):
    Path("job.sh").write_text(
        "#$ -N both -t 2-3 -l h_rt=60 -o $JOB_NAME.$TASK_ID -sync y\n"
        "#ROTA --time 2m\necho $SGE_TASK_ID $NSLOTS\n"
    )
    done = cluster.rota("submit", "--cpus", 2, "job.sh")
    record = cluster.api.job(done.stdout.strip()).wait()
    assert (record.name, record.time_limit, lines("both.3")) == ("both", 120, ["3 2"])
    assert "-sync has an effect only with qsub" in done.stderr


def test_link_replaces_only_its_own_commands():
    run_rota("gridengine", "link", "bin"), run_rota("gridengine", "link", "bin")
    Path("bin/qstat").write_text("the real one")
    assert "is not rota's" in run_rota("gridengine", "link", "bin", status=1).stderr
    assert Path("bin/qstat").read_text() == "the real one"


def test_only_the_named_users_jobs_and_tasks_are_touched(q, cluster):
    first, second = (submit(q, "-h -N pair -t 1-3 -b y true") for _ in range(2))
    for jobs in ("all", "'pa*'", first):
        assert "of user(s) daemon does not exist" in q(f"qdel -u daemon {jobs}", status=1).stdout
    for command in ("qresub", "qalter -N other"):
        assert "only on jobs" in q(f"{command} {first}.2", status=4).stderr
    q(f"qdel {first} -t 1 {second} -t 2")
    q(f"qalter -h U {first} -t 3")
    cluster.api.wait([f"{first}.3"])
    assert [cluster.api.job(f"{job}.{n}").state for job in (first, second) for n in (1, 2, 3)] == [
        *("cancelled", "held", "succeeded"),
        *("held", "cancelled", "held"),
    ]


def test_qalter_takes_options_after_the_job_and_a_folder_may_come_late(q, cluster):
    job = submit(q, "-h -N late -o logs -e :at_12:30 -b y echo before")
    q(f"qalter {job} -l h_rt=50 -- after")
    Path("logs").mkdir()
    q(f"qrls {job}")
    assert cluster.api.job(job).wait().time_limit == 50
    assert (lines(f"logs/late.o{job}"), Path("at_12:30").exists()) == (["after"], True)


def test_qstat_reads_the_users_defaults_and_joins_states(q):
    job = submit(q, "-h -b y true")
    (Path.home() / ".sge_qstat").write_text("-s r -u $user\n")
    assert q("qstat").stdout == ""
    assert job in q("qstat -s rh").stdout
    assert "qc:slots=4" in q("qstat -F slots").stdout


def test_qrsh_joins_a_command_to_its_own_streams(q):
    done = q("qrsh -cwd -N mine 'cat; echo $JOB_NAME >&2; test -t 0 || exit 3'", 3, stdin="in\n")
    assert (done.stdout, done.stderr, list(Path().iterdir())) == ("in\n", "mine\n", [])
    assert q("qrsh -pty y -noshell tty").stdout.startswith("/dev/pts/")
    assert "could not be scheduled" in q("qrsh -pe smp 99 true", status=1).stderr
    assert "-o is only for batch jobs" in q("qrsh -o log true", status=2).stderr


def test_rota_show_names_a_task_by_task_dependency(q, cluster):
    first = submit(q, "-h -t 1-2 -b y true")
    second = submit(q, f"-t 1-2 -hold_jid_ad {first} -b y true")
    assert field(cluster.rota("show", second).stdout, "after each end") == first


@pytest.mark.parametrize("line", ["#SBATCH -n 2", "#PBS -l mem=1gb", "#BSUB -n 4", "#ROTA --hold"])
def test_a_script_with_only_another_schedulers_directives_is_refused(q, line):
    Path("other.sh").write_text(f"#!/bin/sh\n{line}\ntrue\n")
    refusal = q("qsub -h other.sh", status=1).stderr
    assert f"other.sh:2 has a {line.split()[0]} line" in refusal
    assert "-C '#$'" in refusal
    q("qsub -h -C '#$' other.sh")
    Path("both.sh").write_text(f"#!/bin/sh\n{line}\n#$ -h\ntrue\n")
    assert "both.sh:2" in q("qsub both.sh", status=int("ROTA" in line)).stderr


def test_no_two_jobs_share_the_folder_of_the_scripts_copy(q):
    Path("job.sh").write_text('echo "$(dirname "$0")" >>folders\n')
    for _ in range(2):
        q("qsub -cwd -sync y job.sh")
    assert len(set(lines("folders"))) == 2
