"""The mixed load: what users do. A story takes a `User`, and a number of tasks for its bulk."""

_SHORT = 0.05  # well within the look-ahead
_FOR_EVER = 86400
_SEPARATE_JOBS = 6


def array(user, tasks):
    user.submit(_SHORT, tasks=tasks, retries=user.random.choice([0, 0, 0, 1]))


def separate(user, tasks):
    for number in range(tasks):
        user.submit(_SHORT, by="python" if number % 3 else "command")
        user.pause(0.5)


def long(user, _):
    user.submit(user.random.uniform(5, 40), "untidy", retries=user.random.choice([0, 1]))


def failing(user, _):
    user.submit(_SHORT, "fails", tasks=3, retries=user.random.choice([0, 2]))
    user.submit(1, "fails-first", tasks=3, retries=2, by="command")


def rerunnable(user, _):
    user.submit(user.random.uniform(5, 30), by="qsub", may_rerun=True)


def chain(user, _):
    first = user.submit(0.5, tasks=4)
    second = user.submit(_SHORT, tasks=4, after_each=first)
    failure = user.submit(0.5, "fails", after=second, by="command")
    user.submit(_SHORT, after=failure)
    user.submit(_SHORT, after_any=failure)


def parallel(user, _):
    user.submit(user.random.uniform(2, 10), hosts=user.random.choice([2, 3]))


def cancelled(user, _):
    short, endless = user.submit(_SHORT, tasks=40), user.submit(_FOR_EVER, "untidy")
    for job, longest in ((short, 0.2), (endless, 5)):
        user.await_start(job)
        user.pause(longest)
        user.control("cancel", job)


def held(user, _):
    jobs = [user.submit(_SHORT, tasks=3, hold=True), user.submit(_SHORT, tasks=30)]
    user.await_start(jobs[1])
    user.control("hold", jobs[1])
    user.pause(5)
    user.control(user.random.choice(["release", "cancel"]), jobs[0])
    user.control("release", jobs[1])


_NOW_AND_THEN = (failing, rerunnable, chain, parallel, cancelled, held)
STORIES = {story.__name__: story for story in (array, separate, long, *_NOW_AND_THEN)}


def of_round(number, tasks):
    """The stories that go with one fault, with at least so many tasks in all."""
    extra = _NOW_AND_THEN[number % len(_NOW_AND_THEN)]
    bulk = max(tasks - _SEPARATE_JOBS, 1)
    return [("long", 1), (extra.__name__, 1), ("separate", _SEPARATE_JOBS), ("array", bulk)]
