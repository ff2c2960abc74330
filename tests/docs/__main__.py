"""Writes the generated pages of the manual. `scripts/reference` runs this."""

from tests.docs.pages import PROJECT
from tests.docs.references import REFERENCES

for path, make in REFERENCES.items():
    (PROJECT / path).write_text(make())
    print(path)
