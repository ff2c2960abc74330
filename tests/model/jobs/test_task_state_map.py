import random
from itertools import groupby

import pytest

from rota.model.jobs.states import TRANSITIONS, State
from rota.model.jobs.task_state_map import TaskStateMap


@pytest.mark.parametrize("seed", range(20))
def test_the_map_and_its_stored_edits_follow_a_plain_list(seed):
    chance = random.Random(seed)
    plain, tasks, stored = [State.WAITING] * 30, TaskStateMap.new(30, State.WAITING), {}
    for _ in range(200):
        first, end, state = chance.choice(list(tasks.runs(0, 30)))
        start = chance.randrange(first, end)
        stop = chance.randint(start + 1, end)
        new = chance.choice(sorted(TRANSITIONS[state]))
        tasks.move(start, stop, new)
        plain[start:stop] = [new] * (stop - start)

        assert [tasks[index] for index in range(30)] == plain
        assert tasks.counts == [plain.count(state) for state in State]
        assert tasks.first(new) == plain.index(new)
        if chance.random() < 0.3:
            stored.update(tasks.take_edits())
            runs = sorted((index, state) for index, state in stored.items() if state is not None)
            assert len(runs) == len(list(groupby(plain)))
            assert list(TaskStateMap.of(30, runs).runs(0, 30)) == list(tasks.runs(0, 30))


def test_an_illegal_move_is_a_bug():
    with pytest.raises(AssertionError):
        TaskStateMap.new(1, State.HELD).move(0, 1, State.RUNNING)
