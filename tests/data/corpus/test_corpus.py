"""A corpus gives the same documents however it is kept, or a message that names the cause."""

import bz2
import collections
import csv
import gzip
import io
import json
import lzma
import random
import subprocess
import sys
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pert_lib import files
from pert_lib.data.corpus import loader
from pert_lib.messages import UserError
from tests import support

DOCUMENTS = [
    ['"Ox", he said; it is 4,2.', "A\tb | c."],
    ["研究表明。"],
    ["one more text, the last"],
]
TEXTS = ["\n".join(lines) for lines in DOCUMENTS]
ROWS = [[number, "A title", text] for number, text in enumerate(TEXTS)]
PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


def table(header, rows=ROWS, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows([header, *rows] if header else rows)
    return text.getvalue().encode()


def as_parquet(**columns):
    pq.write_table(pa.table(columns), content := io.BytesIO(), row_group_size=2)
    return content.getvalue()


def as_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


@pytest.fixture
def read(tmp_path, caplog):
    caplog.set_level("INFO", "pert")

    def read(content, name="in", input_format="auto", column=None, **options):
        (tmp_path / name).write_bytes(content)
        found = loader.read_documents([f"{tmp_path}/{name}"], input_format, column, **options)
        return [document.lines for document in found]

    return read


HEADER = ["id", "title", "Text"]
KEPT = {
    "csv": (table(HEADER), {}),
    "excel": (b"\xef\xbb\xbf" + table(HEADER, delimiter=";") + b";;\r\n", {}),
    "tsv": (table(HEADER, delimiter="\t"), {}),
    "all quoted": (table(HEADER, delimiter="\t", quoting=csv.QUOTE_ALL), {}),
    "data frame": (table(["", "title", "body"], delimiter="\t"), {}),
    "titled": (b"Customer reviews,,\n\n" + table(["id", "title", "review"]), {"name": "a.csv"}),
    "titled tsv": (b"Report\n" + table(HEADER, delimiter="\t"), {"name": "a.tsv"}),
    "typed": (table(["id", "type", "content"], [[1, "text", text] for text in TEXTS]), {}),
    "joined": (table(HEADER, ROWS[:1]) + table(HEADER, ROWS[1:]), {}),
    "one column": (table(["text"], [[text] for text in TEXTS]), {"name": "a.csv"}),
    "one column of two words": (table(["Review Text"], [[x] for x in TEXTS]), {"name": "a.csv"}),
    "usual name as title": (b"Reviews\n" + table(["id", "title", "body"]), {"name": "a.csv"}),
    "a spare separator": (
        table(["text", "id"], [[TEXTS[0], 0, ""], *zip(TEXTS[1:], "12", strict=True)]),
        {},
    ),
    "named": (table(["id", "note", "Prose"]), {"column": "prose"}),
    "numbered": (table(["id", "note", "prose"]), {"column": "3", "input_format": "csv"}),
    "no header": (table(None, delimiter=";"), {"column": "3", "name": "a.csv"}),
    "usual key": (as_json_lines({"title": "a", "content": text} for text in TEXTS), {}),
    "joined arrays": (as_json_lines([{"text": text}] for text in TEXTS), {}),
    "parquet": (as_parquet(id=[1, 2, 3], TEXT=TEXTS), {}),
    "parquet by number": (as_parquet(text=["a"] * 3, b=TEXTS), {"column": "2"}),
    "parquet of bytes": (as_parquet(prose=[text.encode() for text in TEXTS]), {}),
}


@pytest.mark.parametrize("how", KEPT)
def test_each_way_of_keeping_a_corpus_gives_its_documents(how, read):
    content, options = KEPT[how]
    sizes = []
    assert read(content, **options, on_read=sizes.append) == DOCUMENTS
    assert sum(sizes) == len(content)


@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed_files_are_read_whole_or_refused(suffix, read):
    pack = PACKERS[suffix]
    content = table(None)
    joined = pack(content[:20]) + pack(content[20:])
    assert read(joined, f"a.csv.{suffix}", column="3") == DOCUMENTS
    assert read(pack(table(HEADER))) == DOCUMENTS
    with pytest.raises(UserError, match="truncated or damaged"):
        read(pack(random.Random(0).randbytes(9999).hex().encode())[:-20])


def test_zstandard_is_read_with_a_long_window_or_from_pzstd(read):
    assert read(b"\x28\xb5\x2f\xfd\x00\xa8" + b"\x09\x00\x00a") == [["a"]]  # A 2 GB window.
    frame = PACKERS["zst"](table(HEADER))
    assert read(b"P*M\x18\x04\0\0\0" + len(frame).to_bytes(4, "little") + frame) == DOCUMENTS


def test_a_short_first_text_is_no_header_where_the_column_is_numbered(read):
    assert read(b"review;0\nfilm;1\n", "a.csv", column="1") == [["review"], ["film"]]
    assert read(b"good\tpos\ngood\tpos\n", column="1") == [["good"], ["good"]]


def test_each_line_may_be_a_document(read):
    found = read(b'One. Two.\n\n {"text": "a"} \nb\tc', input_format="lines")
    assert found == [["One. Two."], ['{"text": "a"}'], ["b\tc"]]


@pytest.mark.parametrize(
    "content",
    [
        b"id,text\n1,a\n2,\n\n3, \n4,b\n",
        as_parquet(text=["a", None, " ", "b"]),
        as_json_lines({"text": text} for text in ["a", None, " ", "b"]),
    ],
    ids=["csv", "parquet", "json"],
)
def test_empty_documents_are_counted(content, read, caplog):
    counts = collections.Counter()
    assert read(content, counts=counts) == [["a"], ["b"]]
    assert counts == {"documents": 2, "empty_documents": 2}
    assert "2 empty documents left out; took text from 'text'" in caplog.text


REFUSED = [
    (b'["a", "b"]\n["c", "d"]', {}, "line 2: this is JSON with an array on each line"),
    (b'[1, "b"]\n[2, "d"]', {}, "line 1: the record is 1, which is no text"),
    (b'{"content": "a", "body": "b"}', {}, "`text_column`.*'content', 'body'"),
    (b'{"text": "a"}\n{"body": "b"}', {}, "line 2: no text under 'text'"),
    (b'{"title": "a", "prose": "b"}', {}, "no text under 'text'"),
    (b"id,text\n1,a\n2,b, c\n", {}, "line 3: 3 field"),
    (b"id,text,note\n1,a,\n2,b, c,\n", {}, "line 3: 4 field"),
    (b"id,text\n1,a\nb\n", {}, "line 3: 1 field"),
    (b'id,text\n1,a\n2,"b\n3,c\n', {}, "line 3: a quote is left open"),
    (b"1\ta b\n2\tc d\n", {}, "line 1: no text under.*`input_format=sentences`"),
    (b"1\ta b\n2\tc d\n", {"column": "3"}, "has 2 column"),
    (b"Hello world\nand more", {"name": "a.csv"}, "line 1: no text under"),
    (b"a b", {"input_format": "parquet"}, "no Parquet file"),
    (as_parquet(text=TEXTS), {"column": "body"}, "no text under 'body'.*'text'"),
    (as_parquet(text=[1]), {}, "row 1: 'text' is 1"),
    (as_parquet(text=[b"a", b"\xff"]), {}, "row 2: .*no UTF-8 text"),
    (as_parquet(text=TEXTS)[:-9], {}, "truncated or damaged Parquet"),
    (gzip.compress(as_parquet(text=TEXTS)), {}, "Parquet.*compressed again"),
]


@pytest.mark.parametrize(("content", "options", "message"), REFUSED, ids=[x[2] for x in REFUSED])
def test_what_has_no_clear_text_is_refused(content, options, message, read):
    with pytest.raises(UserError, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    "line", ["[1]", "[1, 2] are references [3]", "a, text, b " * 9999 + "c"], ids=len
)
def test_prose_that_looks_like_data_is_prose(line, read):
    assert read(f"{line}\n{line}".encode()) == [[line, line]]


def test_a_json_array_on_one_line_is_never_held_whole(tmp_path):
    record = {"text": "word, " * 2000}
    (path := tmp_path / "a.json").write_text(json.dumps([record] * 2500))
    assert path.stat().st_size > 3 * files.MAX_LINE_CHARACTERS
    tracemalloc.start()
    try:
        right = sum(d.lines == [record["text"].strip()] for d in loader.read_documents([str(path)]))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert right == 2500 and peak < path.stat().st_size / 2


def test_a_row_group_is_never_held_whole(tmp_path):
    rng = random.Random(0)
    texts = [rng.randbytes(5000).hex() for _ in range(4000)]
    pq.write_table(pa.table({"text": texts}), path := tmp_path / "a", write_batch_size=64)
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in loader.read_documents([str(path)])]
    assert len(held) == 4000 and max(held) < path.stat().st_size / 2


def test_parquet_is_read_from_a_bucket():
    files.write(path := "ram://corpus/a.parquet", as_parquet(text=TEXTS))
    assert [document.lines for document in loader.read_documents([path])] == DOCUMENTS


@pytest.mark.parametrize("path", ["-", "/dev/stdin"])
def test_standard_input_is_read_without_pyarrow(path):
    code = (
        "import json, sys; from pert_lib import files; from pert_lib.data.corpus import loader; "
        f"found = loader.read_documents(files.expand({path!r}, 'input_file')); "
        "print(json.dumps([[d.lines for d in found], 'pyarrow' in sys.modules]))"
    )
    said = subprocess.check_output(
        [sys.executable, "-c", code], input=lzma.compress(table(HEADER)), cwd=support.ROOT
    )
    assert json.loads(said) == [DOCUMENTS, False]
