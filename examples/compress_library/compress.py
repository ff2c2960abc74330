#ROTA --name compress --time 10m --memory 256M
"""Compress one part of Python's standard library, and verify it.

rota submit --array 0-47 compress.py 48
"""

import json
import lzma
import os
import sys
import sysconfig
from pathlib import Path

part, parts = int(os.environ["ROTA_TASK_ID"]), int(sys.argv[1])
library = Path(sysconfig.get_path("stdlib"))
sources = []
for folder, subfolders, names in os.walk(library):
    subfolders[:] = set(subfolders) - {"site-packages", "dist-packages", "__pycache__"}
    sources += [Path(folder, name) for name in names if name.endswith(".py")]

totals = {"files": 0, "before": 0, "after": 0}
for source in filter(Path.is_file, sorted(sources)[part::parts]):
    original = source.read_bytes()
    archive = Path("compressed", f"{source.relative_to(library)}.xz")
    archive.parent.mkdir(parents=True, exist_ok=True)
    archive.write_bytes(lzma.compress(original, preset=3))
    if lzma.decompress(archive.read_bytes()) != original:
        sys.exit(f"{archive} does not match {source}")

    totals["files"] += 1
    totals["before"] += len(original)
    totals["after"] += archive.stat().st_size

Path(f"totals-{part}.json").write_text(json.dumps(totals))
print(f"part {part}: {totals['files']} files verified")
