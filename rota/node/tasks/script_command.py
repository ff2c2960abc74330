"""Runs the submitted copy of a job script, so that it still finds the files beside the original.

Each task has its own copy, in its scratch folder. Python and the shells are made to run that copy
under the original's path. Any other interpreter is simply given the copy's path.
"""

import os
import re
from typing import NamedTuple

from rota.model.jobs.sweeps import SHELLS

_FOLDER = ".rota-script"
_PYTHON = re.compile(rb"python(3[\d.]*t?)?|pypy3?")
_USES_OWN_SOURCE_PATH = re.compile(rb"BASH_SOURCE|\(%\):-%[xN]|\.sh\.file")
_DEEPEST_FOLDER = 24

# multiprocessing, and launchers such as Lightning's, start the main module again by the name in
# its `__spec__`. That leads back to this file, so they too run the copy and not the original.
_PYTHON_MAIN_NAME = "__rota_main__"
_PYTHON_MAIN = """\
def _run_copy(copy, original, in_whole_lines):
    import linecache, os, sys
    from importlib.machinery import ModuleSpec
    from importlib.util import decode_source

    def print_exception(kind, error, frames):
        import traceback

        while frames and frames.tb_frame.f_code.co_filename.endswith("/__rota_main__.py"):
            frames = frames.tb_next
        traceback.print_exception(kind, error, frames)

    with open(copy, "rb") as file:
        source = file.read()
    sys.excepthook = print_exception
    code = compile(source, original, "exec")
    lines = [line + "\\n" for line in decode_source(source).split("\\n")]
    linecache.cache[original] = len(source), None, lines, original
    if in_whole_lines:
        sys.stdout.reconfigure(line_buffering=True, write_through=False)

    here = os.path.dirname(__file__)
    if here not in os.environ.get("PYTHONPATH", "").split(os.pathsep):
        paths = filter(None, [here, os.environ.get("PYTHONPATH")])
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    sys.path[:] = [each for each in sys.path if each != here] + [here]
    sys.path.insert(0, os.path.dirname(os.path.realpath(original)))
    sys.argv[0] = original
    globals().update(__file__=original, __spec__=ModuleSpec("__rota_main__", None, origin=original))
    exec(code, globals())


globals().pop("_run_copy")"""


class Invocation(NamedTuple):
    words: list[bytes]  # The script's own arguments follow these.
    copy: bytes  # the path of the copy
    files: dict[str, bytes]  # These are written to the scratch folder.
    shows_copy: bool = False  # If set, the script sees the copy's path, and may write beside it.


def invoke(
    interpreter: tuple[bytes, ...],
    content: bytes,
    original: bytes,
    scratch: str,
    *,
    keeps_path: bool,
    in_whole_lines: bool,
) -> Invocation:
    """With `keeps_path`, `$0` and `__file__` are `original` wherever that can be done.

    With `in_whole_lines`, Python writes each line in one call, so that tasks can share a log file.
    """
    name = f"{_FOLDER}/{os.fsdecode(os.path.basename(original))}"
    copy, program = os.fsencode(f"{scratch}/{name}"), _program(interpreter)
    # A script with a binary payload reads itself, so it needs the path of the copy.
    is_known = _PYTHON.fullmatch(program) or program in SHELLS
    if not keeps_path or not is_known or b"\0" in content:
        return Invocation([*interpreter, copy], copy, {name: content}, shows_copy=True)

    if _PYTHON.fullmatch(program):
        main = f"{_FOLDER}/main/{_PYTHON_MAIN_NAME}.py"
        call = f"({os.fsdecode(copy)!a}, {os.fsdecode(original)!a}, {in_whole_lines})\n"
        files = {name: content, main: (_PYTHON_MAIN + call).encode()}
        return Invocation([*interpreter, os.fsencode(f"{scratch}/{main}")], copy, files)

    if _USES_OWN_SOURCE_PATH.search(content):
        return _by_relative_path(interpreter, content, original, scratch)

    # Nothing shows this copy's name, and a folder for it would be a tenth of a short task's cost.
    name = f"{_FOLDER}.sh"
    copy = os.fsencode(f"{scratch}/{name}")

    # `eval` is used where the shell can tell that a file is sourced, since scripts test for that.
    quoted = b"'%s'" % copy.replace(b"'", b"'\\''")
    line = b'rota_script=$(<%s) || exit 126; eval "$rota_script"' % quoted
    if program in (b"sh", b"dash"):
        line = b". " + quoted
    shell = [word for word in interpreter if word not in (b"-", b"--")]
    return Invocation([*shell, b"-c", line, original], copy, {name: content})


def _program(interpreter: tuple[bytes, ...]) -> bytes:
    """Returns the name of the program on a `#!` line, skipping `env` and its options."""
    words = [interpreter[0], *b" ".join(interpreter[1:]).split()]
    if os.path.basename(words[0]) == b"env":
        words = [word for word in words[1:] if not word.startswith(b"-") and b"=" not in word]
    return os.path.basename(words[0]) if words and b"-m" not in words else b""


def _by_relative_path(
    interpreter: tuple[bytes, ...], content: bytes, original: bytes, scratch: str
) -> Invocation:
    """`BASH_SOURCE` cannot be set: it is always the path by which the shell opened the script.

    So the path is `../../ORIGINAL`, with enough `..` to reach the root from any likely folder. The
    shell starts in a folder from which that path leads to the copy, whose first line goes back.
    """
    path = os.path.normpath(original).lstrip(b"/")
    start = f"{_FOLDER}{'/.d' * _DEEPEST_FOLDER}"
    name = f"{_FOLDER}/{os.fsdecode(path)}"
    go_there = b'export ROTA_FOLDER="$PWD"; cd "$0" && exec "$@"'
    go_back = b'cd "$ROTA_FOLDER" || exit 126; unset ROTA_FOLDER OLDPWD; '
    words = [b"/bin/sh", b"-c", go_there, os.fsencode(f"{scratch}/{start}"), *interpreter]
    return Invocation(
        [*words, b"../" * _DEEPEST_FOLDER + path],
        os.fsencode(f"{scratch}/{name}"),
        {name: go_back + content, f"{start}/empty": b""},
    )
