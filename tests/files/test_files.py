import io
import os
import tarfile
import threading
import zipfile

import pytest

from pert_lib import files
from pert_lib.messages import UserError
from pert_lib.text.word_piece_vocabulary import WordPieceVocabulary
from tests import support
from tests.storage import Storage


def zipped(*names):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "a")
    return content.getvalue()


def tarred(mode):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode=mode) as archive:
        archive.add(support.VOCAB, "a.txt")
    return content.getvalue()


NOT_TEXT = [
    ("a", b"PAR1\x15\x04\x15", "Parquet"),
    ("a", b"ARROW1\0\0", "Arrow"),
    ("a", zipped("a.txt"), "zip archive"),
    ("a", zipped("[Content_Types].xml", "xl/workbook.xml"), "Excel"),
    ("a", tarred("w"), "tar archive"),
    ("a.tar.gz", tarred("w:gz"), "tar archive"),
    ("a.tgz", tarred("w:gz"), "tar archive"),
    ("a.tar.bz2", tarred("w:bz2"), "tar archive"),
    ("a.tar.xz", tarred("w:xz"), "tar archive"),
    ("a", "研究".encode("utf-16"), "UTF-16"),
    ("a", "some text".encode("utf-16-be"), "UTF-16"),
    ("a", "some text".encode("utf-32"), "UTF-32"),
]


@pytest.mark.parametrize(("name", "content", "kind"), NOT_TEXT, ids=[x[2] for x in NOT_TEXT])
def test_a_file_that_is_not_text_is_called_what_it_is(name, content, kind, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"this is .*{kind}"):
        files.read_text(str(tmp_path / name))


@pytest.mark.parametrize("text", ["PAR1 is a receptor", "PK", "BZ", "a" * 256 + "mustard"])
def test_text_that_begins_like_another_format_is_text(text, tmp_path):
    (tmp_path / "a.zip").write_text(text)
    assert files.read_text(f"{tmp_path}/a.zip") == text


def test_a_pipe_is_found_and_streamed(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    lines = [f"研究 {number}" for number in range(50_000)]
    threading.Thread(target=pipe.write_text, args=("\r\n".join(lines),), daemon=True).start()
    assert files.is_stream(str(pipe)) and not files.is_stream(str(support.VOCAB))
    (path,) = files.expand(str(pipe), "input_file")
    assert list(files.read_lines(path)) == lines
    with pytest.raises(UserError, match="is a pipe"):
        files.fingerprint(path)


@pytest.mark.parametrize("question", [files.names_in, files.is_folder, files.is_file])
def test_a_failure_is_never_an_answer(question, tmp_path):
    with Storage(tmp_path) as storage:
        question(str(tmp_path))
    for failing in range(1, len(storage.calls) + 1):
        with Storage(tmp_path, failing.__eq__), pytest.raises(UserError, match="Cannot read"):
            question(str(tmp_path))


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_vocabulary_has_the_same_ids_with_any_line_ends(ending, tmp_path):
    (path := tmp_path / "vocab.txt").write_text(support.VOCAB.read_text(), newline=ending)
    assert WordPieceVocabulary.read(str(path)).tokens == tuple(support.VOCAB.read_text().split())


@pytest.mark.parametrize(
    ("ending", "count", "message"),
    [("\r\r\n", -1, "line 1: a stray"), ("\r\r\n", 1, "line 1: a stray"), ("\n\n", -1, "line 2")],
)
def test_line_ends_that_would_shift_a_vocabularys_ids_are_refused(ending, count, message, tmp_path):
    (path := tmp_path / "vocab.txt").write_text(
        support.VOCAB.read_text().replace("\n", ending, count)
    )
    with pytest.raises(UserError, match=message):
        WordPieceVocabulary.read(str(path))
