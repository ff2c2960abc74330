"""`rota top`, through textual's pilot."""

import asyncio
import time

from textual.widgets import DataTable

import rota
from rota.cli.screens.top import Top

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
        "printf 'one \\033]0;title\\007two\\n'; sleep 600", name=NAME, cpus=4, project="top"
    )
    waiting = cluster.api.submit("true", name="next", project="top")

    async def steps(app, pilot, until):
        await pilot.press("slash", *"top", "enter")
        await until(lambda: [row[3] for row in rows(app)] == ["running", "pending"])
        assert rows(app)[0][1] == "[red]a[/] \\x1b[2J"
        assert "4 of 4 CPUs" in text(app, "#summary")

        await pilot.press("home", "up", "enter")
        await until(lambda: "one \\x1b]0;title\\x07two" in text(app, "#log"))
        assert "sleep 600" in text(app, "#details").partition("COMMAND")[2]
        await pilot.press("escape", "s", "r")
        assert [row[0] for row in rows(app)] == [waiting.id, running.id]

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
