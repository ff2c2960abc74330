"""`scripts/reference`."""

from tests.docs.pages import PROJECT
from tests.docs.references import REFERENCES

for path, make in REFERENCES.items():
    (PROJECT / path).write_text(make())
    print(path)
