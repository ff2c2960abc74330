"""A script may have the lines of several schedulers. rota reads its own, and one other's."""

import pytest

from rota.model.errors import Invalid

LINES = {"slurm": "#SBATCH -J slurm", "pbs": "#PBS -N pbs", "lsf": "#BSUB -J lsf"}


@pytest.mark.parametrize("order", [("slurm", "pbs", "lsf"), ("pbs", "lsf"), ("lsf", "slurm")])
def test_the_first_schedulers_lines_are_read_and_the_others_get_a_note(translate, order):
    job = translate("\n".join(LINES[name] for name in order))
    assert job.options["name"] == job.dialect["name"] == order[0]
    first, *others = (LINES[name].split()[0] for name in order)
    assert job.notes == [
        f"job.sh:{number}: {prefix} lines are not read; the {first} lines are"
        for number, prefix in enumerate(others, 3)
    ]


@pytest.mark.parametrize("name", LINES)
def test_directives_chooses_whose_lines_are_read(translate, name):
    text = "\n".join(LINES.values())
    for job in (translate(text, directives=name), translate(f"{text}\n#ROTA --directives {name}")):
        assert (job.options["name"], job.notes) == (name, [])


def test_directives_cannot_choose_lines_that_the_script_lacks(translate):
    with pytest.raises(Invalid, match=r"job\.sh has no lines for lsf"):
        translate(LINES["pbs"], directives="lsf")


def test_lines_that_are_not_read_cannot_be_wrong(translate):
    assert translate("#BSUB -J lsf\n#PBS -I").options["name"] == "lsf"
    job = translate("#PBS -I\n#BSUB -K", ignore_other_directives=True)
    assert (job.options, job.dialect) == ({}, {})


def test_the_command_line_wins_over_rota_lines_and_those_win_over_the_others(translate):
    text = "#BSUB -J lsf -W 1 -P lab\n#ROTA --name rota --time 2m"
    assert translate(text, name="mine").asked == {"name": "mine", "time": 120, "project": "lab"}


def test_the_lines_of_a_scheduler_that_rota_does_not_know_are_refused_unless_others_are_read(
    translate,
):
    with pytest.raises(Invalid, match=r"job\.sh:2: #OAR lines are not read"):
        translate("#OAR -l x")
    assert translate("#OAR -l x\n#PBS -N pbs").options["name"] == "pbs"
