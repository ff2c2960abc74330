"""Finds the folders from which a job's Python imports packages installed with `pip -e`."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from shutil import which

# setuptools names each package's folder in a table like `MAPPING = {'lab': '/home/ada/lab/lab'}`.
_PACKAGE_FOLDER = re.compile(r"""['"]\w+['"]: ['"](/[^'"]+)['"]""")


def import_folders(programs: Iterable[str], variables: Mapping[str, str]) -> list[str]:
    """Searches the Python environments that contain these programs, and the user's own packages."""
    found = (which(program, path=variables.get("PATH")) for program in programs)
    prefixes = [Path(path).absolute().parent.parent for path in found if path]
    prefixes.append(Path(variables.get("HOME", "/"), ".local"))
    sites = (site for prefix in prefixes for site in prefix.glob("lib/python*/site-packages"))
    return list(dict.fromkeys(folder for site in sites for folder in _named_in(site)))


def _named_in(site: Path) -> Iterator[str]:
    """Yields the folders that a site adds. Like Python, it skips an unreadable `.pth` file."""
    for file in (each for each in sorted(site.glob("*.pth")) if os.access(each, os.R_OK)):
        yield from filter(os.path.isabs, os.fsdecode(file.read_bytes()).splitlines())
    for file in sorted(site.glob("__editable___*_finder.py")):
        table = re.search(r"(?m)^MAPPING\b.*", os.fsdecode(file.read_bytes()))
        yield from map(os.path.dirname, _PACKAGE_FOLDER.findall(table[0] if table else ""))
