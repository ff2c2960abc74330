"""Writing Markdown."""

import re


def document(title, *parts):
    notice = "<!-- Made from the code by scripts/reference. Do not edit. -->"
    return "\n\n".join([notice, f"# {title}", *filter(None, parts)]) + "\n"


def table(titles, rows):
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in [titles, *rows]]
    head, *body = (f"| {line} |" for line in lines)
    return "\n".join([head, "|---" * len(titles) + "|", *body])


def fenced(language, text):
    return f"```{language}\n{text.rstrip()}\n```"


def literal(text):
    """Text that shows as it is, but for what it has in backquotes."""
    return re.sub(r"(`[^`]*`)|([*<$])", lambda found: found[1] or f"\\{found[2]}", text)
