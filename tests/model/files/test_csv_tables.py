import pytest

from rota.model.errors import Invalid
from rota.model.files.csv_tables import parse_table, read_table

ROWS = [{"lr": "0.10", "gpu_type": "a, b"}, {"lr": "007", "gpu_type": 'two\n"lines"'}]
CLEAN = 'lr,gpu_type\n0.10,"a, b"\n007,"two\n""lines"""\n'


def cells(text):
    return [row.cells for row in parse_table(text.encode(), "t.csv").rows]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        b'LR;GPU type\n0.10;a, b\n007;"two\n""lines"""',
        b'sep=;\nlr;gpu-type\n0.10;a, b\n007;"two\n""lines"""',
        b'lr\tgpu_type\n0.10\ta, b\n007\t"two\n""lines"""',
        b'lr, gpu_type\n0.10, "a, b"\n007, "two\n""lines"""',
        b';;;;\n;lr;gpu_type;;\n;0.10;a, b;;\n\n;;;;\n;007;"two\n""lines"""\n \n',
    ],
)
def test_table_reads_the_same_however_it_was_saved(content):
    assert [row.cells for row in parse_table(content, "t.csv").rows] == ROWS


def test_rows_know_the_line_on_which_they_start():
    table = parse_table(b'\nGPU type,b\n"1\n2",3\n\n4,5\n', "t.csv")
    assert (table.header_line, [row.line for row in table.rows]) == (2, [3, 6])
    assert table.titles == {"gpu_type": "GPU type", "b": "b"}


def test_spaces_in_a_cell_are_kept():
    assert cells("a,b\n x , y \n") == [{"a": " x ", "b": " y "}]


@pytest.mark.parametrize("values", [["0,1", "0,2"], ["a cat, asleep", "a dog"], ["a;b"]])
def test_one_column_is_not_split(values):
    assert cells("\n".join(["x", *values])) == [{"x": value} for value in values]


def test_row_labels_of_pandas_are_the_column_index():
    assert cells(",a\n0,x\n") == [{"index": "0", "a": "x"}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n \n", "t.csv is empty"),
        (b"a,b\n1,2\n3\n", "t.csv:3: the header on line 1 has 2 columns, but this row has 1"),
        (b"a,b\n1,2,3\n", "t.csv:2: .* this row has 3"),
        (b"a,b,\n1,2,3\n", "t.csv:2: .* this row has 3"),
        (b"a,,b\n1,2,3\n", "t.csv:1: column 2 has no name"),
        (b"A b,a_b\n1,2\n", 't.csv:1: columns 1 and 2 are both named "a_b"'),
        (b'a,b\n1,"2\n3,4\n', "t.csv:2: a double quote"),
        (b"a,b;c\n1,2;3\n", "t.csv:1: .* by commas or by semicolons"),
        (b"My runs\na,b\n1,2\n", "t.csv:2: .* delete any title"),
        (b"My runs,\na,b\n1,2\n", "t.csv:2: .* delete any title"),
        (b"a,b\n1,caf\xe9\n", "t.csv:2: this is not UTF-8"),
        (b"name,b\n1,\0\n", "t.csv:2: .* NUL"),
        (b"PK\x03\x04", "save the table as CSV"),
    ],
)
def test_bad_table_is_refused_with_its_line(content, message):
    with pytest.raises(Invalid, match=message):
        parse_table(content, "t.csv")


def test_file_that_is_too_large_is_refused(tmp_path):
    (path := tmp_path / "t.csv").write_text("a\n" * 600)
    with pytest.raises(Invalid, match="is larger than 1K"):
        read_table(str(path), max_bytes=1024)
