"""A script's copy is what runs, but the script still finds the files beside its original."""

import sys
from pathlib import Path

import pytest

from tests.support.waiting import lines

BESIDE = {
    "train.py": "from pathlib import Path\nprint((Path(__file__).parent / 'config').read_text())\n",
    "argv.py": "import os, sys\nprint(open(os.path.dirname(sys.argv[0]) + '/config').read())\n",
    "plain.sh": 'cat "$(dirname "$0")/config"\n',
    "flags.sh": '#!/bin/bash -eu\n(return 0 2>/dev/null) || cat "${0%/*}/config"\n',
    "source.sh": """#!/usr/bin/env bash
        main() { test -d "$1" && cd / && cat "$(dirname "${BASH_SOURCE[0]}")/config"; }
        if [[ ${BASH_SOURCE[0]} == "$0" && $LINENO == 3 ]]; then main "$@"; fi
    """,
}


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


@pytest.mark.parametrize("name", BESIDE)
def test_a_script_finds_its_own_folder_though_the_copy_runs(cluster, name):
    write(f"a project's/{name}", BESIDE[name])
    write("a project's/config", "found")
    job = cluster.submit("--hold", f"a project's/{name}", "a project's")
    write(f"a project's/{name}", "edited, and broken")
    job.release()
    assert (job.wait().state, job.logs().strip()) == ("succeeded", "found")


def test_two_projects_do_not_share_a_checkpoint(cluster):
    code = "from pathlib import Path\nwith open(Path(__file__).parent / 'last.ckpt', 'a') as f:\n"
    for project in "ab":
        write(f"{project}/train.py", code + f"    print({project!r}, file=f)\n")
        cluster.rota("run", "--cwd", project, "train.py")
    assert (lines("a/last.ckpt"), lines("b/last.ckpt")) == (["a"], ["b"])


def test_where_the_path_cannot_be_kept_no_two_jobs_share_the_copys_folder(cluster):
    write("job", '#!/usr/bin/perl\n$0 =~ s|[^/]*$||; mkdir "$0/mine" or die;\n')
    assert [cluster.submit("job").wait().state for _ in "ab"] == ["succeeded"] * 2


def test_what_a_script_writes_beside_its_copy_is_kept(cluster):
    write("job", '#!/usr/bin/perl\nuse FindBin; open F, ">$FindBin::Bin/result"; print F "42";\n')
    job = cluster.submit("job")
    assert job.wait().state == "succeeded"
    (kept,) = Path(f"rota-{job.id}.script").iterdir()
    assert (kept.name, kept.read_text(), f"rota-{job.id}.script" in job.logs()) == (
        "result",
        "42",
        True,
    )


def test_a_staged_script_can_read_itself_and_is_not_sent_back(cluster):
    write("data", "")
    write("top.sh", '#!/bin/sh\nhead -n 1 "$0"\n')
    job = cluster.submit("--stage-in", "data", "--hold", "top.sh")
    write("top.sh", "edited")
    job.release()
    assert (job.wait().state, job.logs(), lines("top.sh")) == (
        "succeeded",
        "#!/bin/sh\n",
        ["edited"],
    )


def test_a_syntax_error_is_shown_as_python_shows_it(cluster):
    write("bad.py", "def\n")
    assert cluster.rota("run", "bad.py", status=1).stdout.startswith('  File "')


def test_the_children_of_a_python_script_run_the_copy_too(cluster):
    code = """\
import inspect, multiprocessing, os
def name():
    return os.path.basename(__file__), __name__, "as submitted"
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*pool.apply(name), "as submitted" in inspect.getsource(name))
    raise ValueError("the submitted line")
"""
    write("train.py", f"#!{sys.executable}\n{code}")
    job = cluster.submit("--hold", "train.py")
    write("train.py", "print('edited')\n" * 20)
    job.release()
    assert job.wait().exit_code == 1
    assert job.logs().splitlines()[:4] == [
        "train.py __mp_main__ as submitted True",
        "Traceback (most recent call last):",
        f'  File "{Path("train.py").absolute()}", line 8, in <module>',
        '    raise ValueError("the submitted line")',
    ]


def test_a_staged_script_finds_its_inputs_beside_it(cluster):
    write("app/train.py", BESIDE["train.py"] + "open(f'{__file__}.result', 'w').close()\n")
    write("app/config", "found")
    assert cluster.rota("run", "--stage-in", "app", "app/train.py").stdout == "found\n"
    assert Path("app/train.py.result").exists()
