"""Writes the Markdown of the reference pages."""

import re


def document(title, *parts):
    notice = "<!-- Generated from the code by scripts/reference. Do not edit. -->"
    return "\n\n".join([notice, f"# {title}", *filter(None, parts)]) + "\n"


def table(titles, rows):
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in [titles, *rows]]
    head, *body = (f"| {line} |" for line in lines)
    return "\n".join([head, "|---" * len(titles) + "|", *body])


def fenced(language, text):
    return f"```{language}\n{text.rstrip()}\n```"


def literal(text):
    """Escapes the characters that Markdown would interpret, except inside backquotes."""
    return re.sub(r"(`[^`]*`)|([*<$])", lambda found: found[1] or f"\\{found[2]}", text)
