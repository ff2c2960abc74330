import pytest

from rota.cli.main import main
from rota.model import size_limits


@pytest.mark.parametrize("times", [1, 3])
def test_a_config_that_is_too_large_is_told_the_one_true_limit(tmp_path, capsys, times):
    path = tmp_path / "rota.yaml"
    path.write_bytes(b"#" * (times * size_limits.YAML_FILE.maximum + 1))
    assert main(["config", "check", str(path)]) == 1
    assert f"{path} is over the limit of {size_limits.YAML_FILE}; " in capsys.readouterr().err
