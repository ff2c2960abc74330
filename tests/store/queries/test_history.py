from rota.model.messages.events import Answer


def steps_for_jobs(scenario, tag):
    """The steps of SQLite's own machine, which unlike time are the same in every run."""
    steps, database = [], scenario.store._database
    database.set_progress_handler(lambda: steps.append(None), 1)
    for number in range(20):
        job, token = scenario.submit(), f"{tag}{number}"
        assert scenario.store.answer(token) is None
        scenario.store.commit(
            scenario.state.advance(scenario.now), {token: Answer(job)}, scenario.now
        )
        scenario.finish(job)
    database.set_progress_handler(None, 0)
    return len(steps)


def test_a_large_history_and_its_housekeeping_make_no_job_dearer(scenario):
    scenario.add_host()
    few, database = steps_for_jobs(scenario, "a"), scenario.store._database
    names = [row[1] for row in database.execute("PRAGMA table_info(records)")]
    for power in range(11):
        shift = 100 << power
        record = ", ".join(["NULL", f"attempt + {shift}", f"job + {shift}", *names[3:]])
        job = f"id + {shift}, user, project, name, ended, spec, progress, counts, NULL, checksum"
        database.execute(f"INSERT INTO records SELECT {record} FROM records")
        database.execute(f"INSERT INTO jobs SELECT {job} FROM jobs")
        answer = f"token || '-{power}', at, body, checksum"
        database.execute(f"INSERT INTO answers SELECT {answer} FROM answers")
    scenario.now += 365 * 86400  # so that every answer is due to be pruned

    before = scenario.query("SELECT count(*) FROM answers")
    assert steps_for_jobs(scenario, "b") < 1.2 * few
    assert scenario.query("SELECT count(*) FROM records") > [(40_000,)]
    assert scenario.query("SELECT count(*) FROM answers") < before
