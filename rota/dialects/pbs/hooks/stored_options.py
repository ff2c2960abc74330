"""Checks the record that is stored with a job. PBS and LSF jobs have the same one."""

from rota.dialects.headers.stored_options import check, submit_folder

__all__ = ["check", "submit_folder"]
