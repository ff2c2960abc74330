"""Reads the `#ROTA` lines of a script, and finds other schedulers' lines, such as `#SBATCH`."""

import os
import re
from collections.abc import Iterator

from rota.client.record import Fields
from rota.model.errors import Invalid, did_you_mean
from rota.protocol.options.combining import add
from rota.protocol.options.table import OPTIONS, flag

_LONG_DASH = rb"\xe2\x80[\x93\x94]"  # Word processors turn hyphens into these dashes.
_ROTA_PREFIX = rb"(?P<own>#[ \t]*rota)[ \t]*(?:\xc2\xa0)*(?=-|%s)" % _LONG_DASH
_ROTA_PREFIX += rb"|(?P<bare>(?-i:#ROTA)(?!\S)|#rota(?=:[ \t]*-|[ \t]+[\w-]+=))"
_OTHER_PREFIX = rb"(?P<other>#(?:SBATCH|PBS|BSUB|MSUB|COBALT|OAR|PJM|FLUX|HQ)|#\$):?[ \t]*"
_OTHER_PREFIX += rb"(?=-[-\w@]|%s)" % _LONG_DASH
_DIRECTIVE = rb"(?im)^[ \t]*(?:%s|%s)(?P<rest>.*)" % (_ROTA_PREFIX, _OTHER_PREFIX)

# These match here-documents and strings, in which a directive is only data, as when one script
# writes another. Comments and escapes are matched too, so that a quote inside one opens no string.
_SHELL_TEXT = rb"""(?msx)
    (?<![^\s;]) \#[^\n]* | \\. | <<<
  | <<[-~]?[ \t]* \\?["']? (?P<end>[^\s"';&|<>()]+) .*? ^[ \t]*(?P=end)[ \t]*$
  | '[^']*' | "(?:\\.|[^"\\])*"
"""
_PYTHON_TEXT = rb"""(?sx)
    \#[^\n]* | (?P<quote>'''|\"\"\") (?:\\.|.)*? (?P=quote)
  | '(?:\\.|[^'\\\n])*' | "(?:\\.|[^"\\\n])*"
"""


class Directives:
    """The directives of one script. Lines in a here-document or a string are left out."""

    def __init__(self, path: str, content: bytes, *, is_python: bool) -> None:
        self._path, self._content = path, content
        first_command = re.search(rb"(?m)^[ \t]*[^#\s]", content)
        self._header_end = first_command.start() if first_command else len(content)
        self._lines = list(re.finditer(_DIRECTIVE, content))
        if self._lines and self._lines[-1].start() >= self._header_end:
            self._lines = list(self._lines_outside(_PYTHON_TEXT if is_python else _SHELL_TEXT))

    def options(self) -> Fields:
        """Reads the `#ROTA` lines. Raises `Invalid` for a line that would have no effect."""
        options: Fields = {}
        for line in self._lines:
            if line["other"] or not _is_meant_for_rota(line):
                continue
            try:
                if line.start() >= self._header_end:
                    raise Invalid("a #ROTA line must come before the first command; move it up")
                if len(line["own"] or line["bare"]) > len("#ROTA"):
                    raise Invalid('write "#ROTA" with no space in it, or "##ROTA" to turn it off')
                for name, value in _parse_options(os.fsdecode(line["rest"])):
                    options[name] = add(name, options.get(name), value)
            except Invalid as error:
                raise Invalid(f"{self._place(line)}: {error}") from None
        return options

    def prefixes(self) -> dict[str, str]:
        """Maps each prefix that the script uses, in order, to the place of its first line."""
        first_lines: dict[str, re.Match[bytes]] = {}
        for line in self._lines:
            if line["other"] or _is_meant_for_rota(line):
                first_lines.setdefault(_prefix_of(line), line)
        return {prefix: self._place(line) for prefix, line in first_lines.items()}

    def header_lines(self) -> Iterator[tuple[str, str]]:
        """Yields the place and the text of each line before the first command, unindented."""
        for number, line in enumerate(self._content[: self._header_end].split(b"\n"), 1):
            yield f"{self._path}:{number}", os.fsdecode(line.strip())

    def first_after_header(self, prefix: str) -> str | None:
        """Returns the place of the first line with this prefix that follows a command."""
        late = (line for line in self._lines if line.start() >= self._header_end)
        return next((self._place(line) for line in late if _prefix_of(line) == prefix), None)

    def _lines_outside(self, text_pattern: bytes) -> Iterator[re.Match[bytes]]:
        texts = re.finditer(text_pattern, self._content)
        start = end = 0
        for line in self._lines:
            while end <= line.start() and (text := next(texts, None)):
                start, end = text.span()
            if not start < line.start() < end:
                yield line

    def _place(self, line: re.Match[bytes]) -> str:
        number = self._content.count(b"\n", 0, line.start()) + 1
        return f"{self._path}:{number}"


def _prefix_of(line: re.Match[bytes]) -> str:
    """An indented `#$` line is a comment to Grid Engine, so it is told apart."""
    prefix = (line["other"] or b"#ROTA").upper().decode()
    is_indented = prefix == "#$" and line.start("other") > line.start()
    return f"indented {prefix}" if is_indented else prefix


def _is_meant_for_rota(line: re.Match[bytes]) -> bool:
    """`# rota --version` is a comment, but `# ROTA --cpus 4` is a reformatted directive."""
    if line["bare"] or len(line["own"]) == len("#ROTA") or line["own"].endswith(b"ROTA"):
        return True
    return os.fsdecode(re.split(rb"[\s=]", line["rest"])[0]) in map(flag, OPTIONS)


def _parse_options(text: str) -> Iterator[tuple[str, object]]:
    import shlex

    lexer = shlex.shlex(text.replace("\xa0", " "), posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    names = {flag(name): name for name in OPTIONS}
    try:
        for word in lexer:
            if word.startswith("#"):
                break
            given, equals, value = word.partition("=")
            if given not in names:
                raise Invalid(f'unknown option "{given}"{did_you_mean(given, names)}')
            option = OPTIONS[names[given]]
            if option.metavar is None and equals:
                raise Invalid(f"{given} takes no value")
            if option.metavar is not None and not equals:
                value = next(lexer, "--")
                if value.startswith("--"):
                    raise Invalid(f"{given} needs a value: {given} {option.metavar}")
            try:
                yield names[given], option.read(True if option.metavar is None else value)
            except Invalid as error:
                raise Invalid(f"{given}: {error}") from None
    except Invalid:
        raise
    except ValueError as error:
        raise Invalid(str(error).lower()) from None
