"""Words the one warning about the options that a dialect accepts, but that only tune a job."""


def warnings_for(names: list[str]) -> list[str]:
    """Returns no warning if there are no such options."""
    verb = "has" if len(names) == 1 else "have"
    return [f"{', '.join(names)} {verb} no effect in rota"] if names else []
