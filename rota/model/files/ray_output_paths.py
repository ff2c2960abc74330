"""Names the folder that keeps the files which a `--ray` job writes in Ray's working folder."""

HTTP_JOBS_FOLDER = ".rota/ray-jobs"  # in the user's home folder, for the jobs of Ray's Jobs API


def ray_output_folder(
    *, is_array: bool, is_over_http: bool = False, is_first_host: bool = True
) -> str:
    """Returns a path relative to the job's folder, with the placeholders of an output file."""
    task, host = ".{task}" if is_array else "", "" if is_first_host else ".{host}"
    name = f"rota-{{job}}{task}{host}.files"
    return f"{HTTP_JOBS_FOLDER}/{name}" if is_over_http else name
