#ROTA --name summarize
"""Add up what the tasks of `compress.py` did.

rota submit --after ARRAY summarize.py
"""

import json
from collections import Counter
from pathlib import Path

totals: Counter[str] = Counter()
for part in Path().glob("totals-*.json"):
    totals.update(json.loads(part.read_text()))

before, after = totals["before"] / 2**20, totals["after"] / 2**20
print(f"{totals['files']:,} files compressed and verified: {before:.1f}M became {after:.1f}M")
