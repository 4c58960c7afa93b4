"""Byte-level BPE and Unigram: their files, their words, and what tasks and records make of them."""

import json

import numpy as np
import pytest
from tokenizers import pre_tokenizers, processors

import create_pretraining_data
import permutation
from pert_lib.checkpoints import model_files
from pert_lib.data.records import inspection
from pert_lib.messages import UserError
from pert_lib.tasks.entities.decode import describe
from pert_lib.tasks.entities.task import Entities, EntityState
from pert_lib.tasks.features import Setup
from pert_lib.tasks.questions.read import Question
from pert_lib.tasks.questions.task import ReadingComprehension
from pert_lib.tasks.tagging import windows
from pert_lib.tasks.tagging.sentence import Sentence, Span
from pert_lib.text.pipeline_vocabulary import PipelineVocabulary
from tests import small_models, support

TEXT = "the  cafe\u0301 😀👍🏽 研究,  a\n café"
QUOTES = ["cafe\u0301", "😀👍🏽", "研究", "the  cafe\u0301 😀", "a\n café"]


@pytest.fixture(params=[small_models.byte_level, small_models.unigram])
def vocabulary(request):
    return PipelineVocabulary(request.param(), "tokenizer.json", {})


def loaded(folder, pipeline, tokenizer_config=None, **config):
    small_models.write_model(folder, pipeline, **config)
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer_config or {}))
    return model_files.load_vocabulary(str(folder), None)


def test_words_end_at_spaces_punctuation_and_chinese_characters(vocabulary):
    sentences = ["the bedcat, cafe\u0301  😀。研", "cat"]
    found = vocabulary.encode_sentences(sentences, offsets=True)
    starts, ends, opens = (found.rows(x)[0] for x in (found.starts, found.ends, found.word_starts))
    lasts = np.append(opens[1:], True)
    words = [sentences[0][a:b].strip() for a, b in zip(starts[opens], ends[lasts], strict=True)]
    assert words == ["the", "bedcat", ",", "cafe\u0301", "😀", "。", "研"]


def test_the_first_word_of_a_sentence_does_not_give_itself_away_in_records(vocabulary):
    first, second = vocabulary.encode_sentences(["cat ox", "ox cat"], offsets=False).rows()
    assert len(first) == 2 and first.tolist() == second.tolist()[::-1]


def test_words_to_tag_get_the_tokens_of_the_running_text(vocabulary):
    text = "the cat, an ox. bed"
    ids, splits = windows.word_tokens([Sentence.from_text(text)], vocabulary)
    assert ids.tolist() == vocabulary.pipeline.encode(text, add_special_tokens=False).ids
    assert len(splits) - 1 == 7
    chinese, _ = windows.word_tokens([Sentence.from_text("a研究")], vocabulary)
    assert vocabulary.pipeline.decode(chinese.tolist()) == "a研究"


def test_empty_and_ill_formed_texts_are_encoded(vocabulary):
    assert vocabulary.encode_spans([]).rows() == []
    assert [len(x) for x in vocabulary.encode_sentences(["", "a"], True).rows()] == [0, 1]
    assert vocabulary.tokenizer.tokenize("a\ud800") == vocabulary.tokenizer.tokenize("a\ufffd")


def targets_as_logits(targets, size):
    return np.eye(size)[np.maximum(targets, 0)]


@pytest.mark.parametrize("tags_pieces", [False, True])
@pytest.mark.parametrize("quote", QUOTES)
def test_an_entity_comes_back_as_the_slice_that_was_marked(quote, tags_pieces, vocabulary):
    start, task, plain = TEXT.index(quote), Entities(), Sentence.from_text(TEXT)
    task.state = EntityState(tags_pieces=tags_pieces)
    marked = Sentence(plain.words, TEXT, plain.starts, spans=[Span("X", start, start + len(quote))])
    features = task.encode([marked], Setup(vocabulary, 12, ["O", "B-X", "I-X"]))
    (tags,) = task.decode(features, [targets_as_logits(x, 3) for x in features.arrays["targets"]])
    assert [(x["text"], x["start"]) for x in describe(plain, tags)] == [(quote, start)]


@pytest.mark.parametrize("quote", [*QUOTES[:3], QUOTES[4]])
def test_an_answer_comes_back_as_the_slice_that_was_marked(quote, vocabulary):
    start, task = TEXT.index(quote), ReadingComprehension()
    question = Question("q", "the cat", TEXT, [quote], (start, start + len(quote)))
    features = task.encode([question], Setup(vocabulary, 64), training=True)
    assert features.ids[0].tolist() == vocabulary.pipeline.encode("the cat", TEXT).ids
    assert features.first_segment_lengths() == features.sizes()
    logits = targets_as_logits(features.arrays["targets"][0], len(features.ids[0])).T
    (answer,) = task.decode(features, [logits])
    assert (answer.text, answer.start) == (quote, start)


def test_no_answer_begins_or_ends_with_white_space(vocabulary):
    task, rng = ReadingComprehension(), np.random.default_rng(0)
    features = task.encode([Question("q", "a", TEXT)] * 30, Setup(vocabulary, 64))
    answers = task.decode(features, [rng.normal(size=(len(x), 2)) for x in features.ids])
    assert all(x["text"] == x["text"].strip() != "" for answer in answers for x in answer.nbest)


@pytest.mark.parametrize("objective", ["perlm", "mlm_no_nsp", "mlm"])
def test_records_have_one_segment_and_select_whole_words(objective, vocabulary, tmp_path):
    documents = [[line.replace("a ", "a cafe ") for line in x] for x in support.documents(30)]
    (tmp_path / "text").write_text(support.as_text(documents))
    (tmp_path / "own.json").write_text(vocabulary.text)
    flags = {"input_file": tmp_path / "text", "vocab_file": tmp_path / "own.json", "num_workers": 1}
    flags |= {"objective": objective, "do_whole_word_mask": True, "max_seq_length": 48}
    support.run(create_pretraining_data, **flags, output_file=tmp_path / "out", dupe_factor=1)

    rows, prefix = support.read_records(tmp_path / "out"), "masked_lm"
    ids = rows["input_ids"]
    if objective == "perlm":
        ids, prefix = support.unpermuted(rows), "perlm"
        np.testing.assert_array_equal(permutation.is_text(rows), ids > 2)
    row, slot = np.nonzero(rows[f"{prefix}_weights"])
    is_selected = np.zeros(ids.shape, bool)
    is_selected[row, positions := rows[f"{prefix}_positions"][row, slot]] = True
    if objective != "perlm":
        ids[row, positions] = rows["masked_lm_ids"][row, slot]
    assert not rows["segment_ids"].any() and (ids[is_selected] > 2).all() and not ids[:, 0].any()
    assert set((ids == 2).sum(1)) == {3 if objective == "mlm" else 1}
    continues = np.array([x.isalpha() and x.isascii() for x in vocabulary.tokens])[ids[:, 1:]]
    continues &= ids[:, :-1] > 2  # A pair for NSP may be cut inside a word.
    assert (is_selected[:, 1:] & continues).any()
    np.testing.assert_array_equal(is_selected[:, 1:][continues], is_selected[:, :-1][continues])
    again = inspection.inspect(str(tmp_path / "out"), "input_file", {}).vocabulary()
    assert (again.tokens, again.special) == (vocabulary.tokens, vocabulary.special)


def test_the_files_beside_a_tokenizer_json_are_followed(tmp_path):
    pipeline = small_models.byte_level()
    pipeline.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 0))
    pipeline.enable_truncation(3)
    size = pipeline.get_vocab_size()
    added = {size: {"content": "<e1>"}, size + 1: {"content": "<spare>", "special": True}}
    config = {"add_prefix_space": True, "added_tokens_decoder": added, "mask_token": "<e1>"}
    found = loaded(tmp_path, pipeline, config, vocab_size=size + 1)
    assert found.tokenizer.tokenize("the cat ox<e1>") == ["Ġthe", "Ġcat", "Ġox", "<e1>"]
    assert (found.special.separators, found.special.marks_segments) == (2, False)
    assert found.special.mask == size == len(found.tokens) - 1


def test_an_unknown_token_that_is_listed_twice_is_the_one_that_the_model_gives(tmp_path):
    pipeline = small_models.unigram([*small_models.SPECIAL, "<unk>"])
    config = {"added_tokens_decoder": {3: {"content": "<unk>", "special": True}}}
    found = loaded(tmp_path, pipeline, config, model_type="camembert")
    assert found.tokenizer.encode_batch(["Ж"]).ids[-1] == found.special.unknown == 3


def test_a_bert_keeps_the_segments_of_its_own_frame(tmp_path):
    pipeline = small_models.unigram()
    pipeline.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 0))
    special = loaded(tmp_path, pipeline, model_type="bert").special
    assert (special.separators, special.marks_segments) == (1, True)


def test_a_space_inside_a_token_is_no_part_of_its_span():
    pipeline = small_models.unigram()
    pipeline.pre_tokenizer = pre_tokenizers.Metaspace()  # As older CamemBERTs have it.
    found = PipelineVocabulary(pipeline, "", {}).encode_spans(["the  cat ox"])
    assert list(zip(found.starts, found.ends, strict=True)) == [(0, 3), (4, 4), (5, 8), (9, 11)]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"tokenizer_class": "PhobertTokenizer"}, r"tokenizer_class .* Use another model\.$"),
        ({"truncation_side": "left"}, "truncation_side .* remove the setting"),
        ({"added_tokens_decoder": {325: {"content": "<far>"}}}, "'<far>' has the id 325"),
        ({"pad_token": "<nothing>"}, "as pad_token"),
    ],
)
def test_a_tokenizer_that_cannot_be_followed_is_refused_by_name(config, message, tmp_path):
    with pytest.raises(UserError, match=message):
        _ = loaded(tmp_path, small_models.unigram(), config).special


@pytest.mark.parametrize("single", [None, "$A </s> <s>"])
def test_another_frame_is_refused(single, tmp_path):
    pipeline = small_models.unigram()
    tokens = [("<s>", 0), ("</s>", 2)]
    pipeline.post_processor = single and processors.TemplateProcessing(single, None, tokens)
    with pytest.raises(UserError, match="frames a pair of texts as"):
        _ = loaded(tmp_path, pipeline).special
