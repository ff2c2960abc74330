"""Runs a user's short commands in a process that has already imported rota.

Most of a command's time would go into imports. So the first command leaves a server behind, and
later ones hand it their arguments, environment, folder and standard streams. A server belongs to
one user, and has the same ids and limits as the commands that it runs. Whenever no such server is
free, the command runs in its own process, with the same result.
"""
