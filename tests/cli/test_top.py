"""`rota top`, through textual's pilot."""

import asyncio
import time

import pytest
from textual.widgets import DataTable, Input

import rota
from rota.cli.top.app import Top
from rota.cli.top.job_screen import JobScreen

NAME = "[red]a[/] \x1b[2J"


def drive(home, steps):
    async def main():
        app = Top(rota.Cluster(home))
        async with app.run_test(size=(120, 40)) as pilot:

            async def until(condition):
                deadline = time.monotonic() + 60
                while not condition():
                    assert time.monotonic() < deadline
                    await pilot.pause(0.05)

            await steps(app, pilot, until)

    asyncio.run(main())


def rows(app, name="jobs"):
    table = app.query_one(f"#{name} DataTable", DataTable)
    return [[cell.plain for cell in table.get_row_at(at)] for at in range(table.row_count)]


def text(app, selector):
    return "".join(str(each.content) for each in app.screen.query(selector))


def test_jobs_are_filtered_sorted_opened_held_and_cancelled(cluster):
    running = cluster.api.submit(
        "printf 'one \\033]0;title\\007two\\n'; sleep 600", name=NAME, cpus=4, project="viewed"
    )
    waiting = cluster.api.submit("true", name="next", project="viewed")

    async def steps(app, pilot, until):
        await pilot.press("slash", *"viewed", "enter")
        await until(lambda: [row[3] for row in rows(app)] == ["running", "pending"])
        assert rows(app)[0][1] == "[red]a[/] \\x1b[2J"
        await until(lambda: "4 of 4 CPUs" in text(app, "#summary"))  # it is cached for a second

        await pilot.press("home", "up", "enter")
        await until(lambda: "one \\x1b]0;title\\x07two" in text(app, "#log"))
        assert "sleep 600" in text(app, "#details").partition("COMMAND")[2]
        await pilot.press("escape", "s", "r")
        await until(lambda: [row[0] for row in rows(app)] == [waiting.id, running.id])

        await pilot.press("up", "enter")
        await until(lambda: "CPU" in text(app, "#why"))
        await pilot.press("h")
        await until(lambda: waiting.state == "held")
        await pilot.press("escape", "down", "c", "n", "up", "c", "y")
        await until(lambda: waiting.state == "cancelled")
        assert running.state == "running"

        await pilot.press("slash", "escape")
        for key, name, cell in (("2", "hosts", "4/4"), ("3", "queues", "all.q")):
            await pilot.press(key)
            await until(lambda name=name, cell=cell: any(cell in row for row in rows(app, name)))

    drive(cluster.home.path, steps)


def test_a_cluster_that_is_down_is_shown_as_down():
    async def steps(app, pilot, until):
        await until(lambda: "The cluster is down" in text(app, "#summary"))
        await pilot.press("enter", "c", "h", "s", "4")
        assert len(app.screen_stack) == 1

    drive("nowhere", steps)


@pytest.mark.slow
def test_the_filter_ignores_letter_case_in_every_alphabet_and_finds_a_task(cluster):
    job = cluster.api.submit("true", name="Überprüfung", array="1-200", hold=True)

    async def steps(app, pilot, until):
        for typed, found in ((" üBERPRÜFUNG ", job.id), (f"{job.id}.102", f"{job.id}.102")):
            await pilot.press("slash")
            app.query_one(Input).value = typed
            await until(lambda found=found: [row[0] for row in rows(app)] == [found])

    drive(cluster.home.path, steps)


@pytest.mark.slow
def test_every_job_can_be_reached_and_sorting_covers_those_on_other_pages(cluster):
    names = [f"paged-{number:03}" for number in range(230)]
    names[170] = "paged-zzz"
    ids = [cluster.api.submit("true", name=name, hold=True).id for name in names]

    async def steps(app, pilot, until):
        await pilot.press("slash", *"paged-", "enter")
        await until(lambda: "Jobs 1 to 200 of 230" in text(app, "#jobs .pages"))
        first = [row[0] for row in rows(app)]
        await pilot.press("n")
        await until(lambda: len(rows(app)) == 30)
        assert first + [row[0] for row in rows(app)] == ids

        await pilot.press("s", "r")
        await until(lambda: [row[0] for row in rows(app)] == ids[::-1][:200])
        await pilot.press("s", "r")
        await until(lambda: [row[1] for row in rows(app)[:2]] == ["paged-zzz", "paged-229"])

    drive(cluster.home.path, steps)


@pytest.mark.slow
def test_a_cut_log_and_a_cut_list_of_tasks_say_where_the_rest_is(cluster):
    long = cluster.api.submit("seq 100")
    array = cluster.api.submit("[ $ROTA_TASK_ID != 49 ]", array="1-50")
    cluster.api.wait([long, array])

    async def steps(app, pilot, until):
        for job, wanted in (
            (long, [f"`rota logs {long.id}`", "100"]),
            (
                array,
                ["40 of 50 tasks", f"`rota jobs {array.id} --tasks`", f"{array.id}.49  failed"],
            ),
        ):
            await app.push_screen(JobScreen(job))
            await until(lambda: text(app, "#log"))
            assert [each for each in wanted if each not in text(app, "#log")] == []

    drive(cluster.home.path, steps)
