import pytest


@pytest.fixture(scope="session")
def tools(request):
    """The Python of an environment with the tools, which is kept from run to run."""
    folder = request.config.rootpath / ".venv" / "clients"
    if not (folder / "bin" / "toil").exists():
        pytest.skip("the workflow tools are not installed; scripts/setup-clients does that")
    return folder / "bin"
