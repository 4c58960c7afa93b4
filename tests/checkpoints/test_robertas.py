"""RoBERTa, XLM-R, CamemBERT and a BERT with Unigram, on small random models."""

import json
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
import tokenizers

import create_vocabulary
import run_pretraining
from pert_lib import api
from pert_lib.checkpoints import sources
from pert_lib.jobs import trained
from pert_lib.prediction import masked_tokens
from pert_lib.tasks import saved_head
from pert_lib.tasks.features import Features, Setup
from tests import small_models, support
from tests.small_models import AWKWARD

PAIRS = [(text, "the cat") for text in AWKWARD[:-1]]
MASKED = "the [MASK] of a [MASK], 😀"
# Makes the models in a folder that is empty. Prints the results of those that it holds.
TRANSFORMERS = """
import json, pathlib, sys, torch, transformers as hf
root, (texts, pairs, masked) = pathlib.Path(sys.argv[1]), json.loads(sys.argv[2])
shape = dict(vocab_size=330, hidden_size=32, num_hidden_layers=1, num_attention_heads=4)
shape |= dict(intermediate_size=48, max_position_embeddings=66, initializer_range=0.2)
kinds = "Model ForMaskedLM ForSequenceClassification ForTokenClassification ForQuestionAnswering"
general = dict(tokenizer_class="PreTrainedTokenizerFast", pad_token="<pad>", mask_token="<mask>")
torch.manual_seed(0)
for title in () if any(root.iterdir()) else ("Roberta", "XLMRoberta", "Camembert", "Bert"):
    for kind in kinds.split():
        config = getattr(hf, title + "Config")(**shape, type_vocab_size=1 + (title == "Bert"))
        model, folder = getattr(hf, title + kind)(config), root / f"{title}-{kind}"
        for weight in model.parameters():
            weight.data += 0.1 * torch.randn_like(weight)
        model.save_pretrained(folder)
        source = pathlib.Path(sys.argv[3 if title == "Roberta" else 4])
        (folder / "tokenizer.json").write_bytes(source.read_bytes())
        if title != "Roberta":
            (folder / "tokenizer_config.json").write_text(json.dumps(general))
results = {}
torch.set_grad_enabled(False)
for folder in root.iterdir():
    kind = folder.name.partition("-")[2].removeprefix("Model")
    model, info = getattr(hf, "AutoModel" + kind).from_pretrained(folder, output_loading_info=True)
    assert not info["missing_keys"], (folder, info)
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    batch = tokenizer(*map(list, zip(*pairs)), padding=True, return_tensors="pt")
    out = model(**batch)
    out = torch.stack(out[:2], -1) if "Question" in kind else out[0]
    alone = tokenizer(texts, add_special_tokens=False, return_offsets_mapping=True)
    results[folder.name] = found = {
        "type": model.config.model_type, "ids": alone.input_ids, "offsets": alone.offset_mapping,
        "outputs": [x[:n].tolist() if x.ndim > 1 else x.tolist()
                    for x, n in zip(out, batch.attention_mask.sum(1))],
    }
    if kind == "ForMaskedLM":
        filler = hf.pipeline("fill-mask", model, tokenizer=tokenizer)
        filled = filler(masked.replace("[MASK]", tokenizer.mask_token), top_k=330)
        real = [[x for x in row if x["token"] < len(tokenizer)][:5] for row in filled]
        found["filled"] = [[(x["token_str"].strip(), x["score"]) for x in row] for row in real]
        ids = tokenizer(texts[1], return_tensors="pt").input_ids[0]
        is_masked = torch.eye(len(ids), dtype=bool)[1:-1]
        logits = model(torch.where(is_masked, tokenizer.mask_token_id, ids)).logits[is_masked]
        found["likelihood"] = logits.log_softmax(-1).gather(1, ids[1:-1, None]).sum().item()
print(json.dumps(results))
"""


def in_transformers(root, *tokenizer_files):
    support.needs("transformers")
    inputs = json.dumps([AWKWARD, PAIRS, MASKED])
    command = [sys.executable, "-c", TRANSFORMERS, root, inputs, *tokenizer_files]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def our_outputs(folder):
    source = sources.open_source(str(folder))
    assert not saved_head.foreign_weights(source)
    features, network = (
        Features(Setup(source.vocabulary, 64)),
        trained.restore(source, source.config),
    )
    features.add_texts(PAIRS)
    batch = {
        "input_ids": np.stack([np.pad(ids, (0, 64 - len(ids))) for ids in features.ids]),
        "input_mask": np.int32(np.arange(64) < np.array(features.sizes())[:, None]),
    }
    if saved_head.name_in(source):
        return network.logits(batch).numpy()
    states = network(batch)["sequence_output"]
    if "MaskedLM" not in folder.name:
        return states.numpy()
    head = masked_tokens.restore_head(source, source.config)
    return head(states, network.get_embedding_table()).numpy()


def assert_near(found, theirs, name):
    for row, wanted in zip(found, theirs, strict=True):
        np.testing.assert_allclose(row[: len(wanted)], wanted, rtol=0, atol=1e-4, err_msg=name)


@pytest.mark.slow
def test_tokens_and_heads_are_those_of_transformers_here_and_after_an_export(tmp_path):
    (made := tmp_path / "made").mkdir()
    small_models.byte_level().save(byte_level := str(tmp_path / "byte_level.json"))
    small_models.unigram().save(unigram := str(tmp_path / "unigram.json"))
    theirs = in_transformers(made, byte_level, unigram)
    assert len(theirs) == 20
    for name, wanted in theirs.items():
        assert_near(our_outputs(made / name), wanted["outputs"], name)
        model = api.load(made / name)
        found = model.tokenizer.encode_batch(AWKWARD, offsets=True)
        assert [x.tolist() for x in found.rows()] == wanted["ids"], name
        offsets = np.stack([found.starts, found.ends], 1)
        assert [x.tolist() for x in found.rows(offsets)] == wanted["offsets"], name
        if "filled" in wanted:
            filled = [
                [(x["text"], x["probability"]) for x in row] for row in model.fill_mask(MASKED)
            ]
            near = [[(x, pytest.approx(p, abs=1e-5)) for x, p in row] for row in wanted["filled"]]
            assert filled == near
            assert model.log_likelihood(AWKWARD[1]) == pytest.approx(wanted["likelihood"], abs=1e-4)
        model.export(tmp_path / "exported" / name)
    for name, found in in_transformers(tmp_path / "exported").items():
        assert_near(found["outputs"], theirs[name]["outputs"], name)
        assert all(found[key] == theirs[name][key] for key in ("type", "ids", "offsets")), name


@pytest.fixture(scope="module")
def roberta(tmp_path_factory):
    return small_models.write_model(tmp_path_factory.mktemp("roberta"), small_models.byte_level())


@pytest.mark.slow
def test_a_roberta_is_pretrained_and_keeps_its_tokenizer(roberta, corpus, tmp_path):
    start, flags = api.load(roberta), {"num_warmup_steps": 0, "num_workers": 1}
    flags |= {"init_checkpoint": roberta, "output_dir": tmp_path, "num_train_steps": 10}
    model = api.pretrain(corpus, **flags, learning_rate=3e-3)
    assert model.encoder.config == start.encoder.config
    assert model.tokenizer.tokenize(AWKWARD[1]) == start.tokenizer.tokenize(AWKWARD[1])
    text = "the cat of a bed in the ox ."
    assert model.log_likelihood(text) > start.log_likelihood(text) + 1
    assert sorted(model.reorder(text).split()) == sorted(text.split())


@pytest.mark.slow
def test_a_reader_learns_and_is_served_from_ids(roberta, tmp_path, caplog):
    train = support.write_questions(tmp_path / "train.json", 300)
    flags = {"num_train_steps": 100, "learning_rate": 3e-3, "version_2_with_negative": True}
    flags["num_folds"] = 2
    model = api.finetune(
        "questions", train, init_checkpoint=roberta, output_dir=tmp_path / "run", **flags
    )
    pair = "a ?", "the of  42 and"
    answer = model.answer(*pair)
    assert (answer["text"], answer["start"]) == ("42", 8)
    model.export(tmp_path / "onnx", "onnx")
    assert api.load(tmp_path / "onnx").answer(*pair) == pytest.approx(answer, abs=1e-4)

    model.export(tmp_path / "saved", "saved_model")
    assert "takes token ids, and no raw text" in caplog.text
    (serve,) = tf.saved_model.load(tmp_path / "saved").signatures.values()
    row = tokenizers.Tokenizer.from_file(f"{tmp_path}/saved/assets.extra/tokenizer.json").encode(
        *pair
    )
    inputs = {"input_ids": row.ids, "input_mask": row.attention_mask, "segment_ids": row.type_ids}
    logits = serve(**{name: tf.constant([x]) for name, x in inputs.items()})["start_logits"]
    assert row.offsets[np.argmax(logits)] == (8, 10)


def test_a_model_without_a_pooler_is_scored_on_its_masked_tokens(corpus, tmp_path):
    path = small_models.write_model(tmp_path, small_models.unigram()) / "model.safetensors"
    arrays = safetensors.numpy.load_file(path)
    safetensors.numpy.save_file(
        {name: arrays[name] for name in arrays if "pooler" not in name}, path
    )
    scores = api.load(tmp_path).evaluate(corpus, objective="mlm_no_nsp", num_workers=1)
    assert scores["masked_lm_loss"] > np.log(small_models.ROWS) - 1  # Its weights are random.


def test_a_named_tokenizer_json_with_the_models_tokens_is_obeyed(roberta, tmp_path):
    pipeline = small_models.byte_level()
    pipeline.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=True)
    pipeline.save(path := str(tmp_path / "spaced.json"))
    assert api.load(roberta, vocab_file=path).tokenizer.tokenize("cat") == ["Ġcat"]


def test_a_classifiers_own_pooler_replaces_one_that_it_never_read(tmp_path):
    path = small_models.write_model(tmp_path, small_models.unigram()) / "model.safetensors"
    own = {
        "classifier.dense.weight": np.eye(32, dtype="f"),
        "classifier.dense.bias": np.ones(32, "f"),
    }
    safetensors.numpy.save_file(safetensors.numpy.load_file(path) | own, path)
    arrays = sources.open_source(str(tmp_path)).arrays
    np.testing.assert_array_equal(arrays["bert/pooler/dense/kernel"], np.eye(32))


def test_what_only_word_pieces_can_do_is_refused_by_name(
    roberta, corpus, records, tmp_path, capsys
):
    bert = small_models.write_model(tmp_path / "bert", small_models.unigram(), "bert")
    attempts = {
        "`format=tf1` needs a WordPiece": lambda: api.load(bert).export(tmp_path / "tf1", "tf1"),
        "`preprocessor` needs a WordPiece": lambda: api.load(bert).preprocessor,
        "`keep_tokens` needs a WordPiece": lambda: api.load(roberta, keep_tokens=["cat"]),
        "`do_lower_case` is True, but": lambda: api.load(roberta, do_lower_case=True),
        "Only a WordPiece vocabulary can grow": lambda: api.load(roberta, vocab_file=str(bert)),
    }
    for message, attempt in attempts.items():
        with pytest.raises(api.UserError, match=message):
            attempt()
    flags = {"input_file": corpus, "output_file": tmp_path / "vocab.txt", "extend": roberta}
    assert "--extend needs a WordPiece" in support.refusal(capsys, create_vocabulary, **flags)
    flags = support.pretraining_flags(records, tmp_path / "run", init_checkpoint=roberta)
    assert "another vocabulary" in support.refusal(capsys, run_pretraining, **flags)


@pytest.mark.parametrize(
    "config", [{"pad_token_id": 0}, {"pad_token_id": None}, {"hidden_act": "relu"}]
)
def test_a_config_under_which_transformers_would_differ_is_refused(config, tmp_path):
    small_models.write_model(tmp_path, small_models.unigram(), "camembert", **config)
    with pytest.raises(api.UserError, match=next(iter(config))):
        api.load(tmp_path)
