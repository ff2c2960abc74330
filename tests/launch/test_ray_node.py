from pathlib import Path

from rota.launch.ray_node import remove_old_sessions


def test_restarts_of_ray_leave_only_the_latest_logs():
    names = [f"session_2030-01-0{day}_12-00-00_000000_{9 - day}" for day in range(1, 6)]
    for name in names:
        Path(name, "logs").mkdir(parents=True)
    Path("session_latest").symlink_to(names[-1])
    remove_old_sessions(Path())
    assert sorted(path.name for path in Path().iterdir()) == [*names[-2:], "session_latest"]
