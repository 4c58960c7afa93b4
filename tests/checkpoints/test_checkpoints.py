"""What `--init_checkpoint` reads."""

import shutil

import numpy as np
import pytest

import modeling
import run_pretraining
from objectives import MaskedLM, PerLM
from pert_lib.checkpoints import bundle, loading, model_config, sources
from pert_lib.messages import UserError
from tests import support

H5 = support.ROOT / "tests/fixtures/transformers4"


@pytest.mark.parametrize("suffix", ["", ".index", ".data-00000-of-00001"])
def test_any_file_of_a_checkpoint_names_it(suffix):
    source = sources.open_source(f"{support.CHECKPOINT}{suffix}")
    assert (source.name, source.config.hidden_size) == (str(support.CHECKPOINT), 32)
    assert len(source.vocabulary.tokens) == 96


def test_the_authors_folder_loads_with_a_fresh_perlm_head(tmp_path):
    for path in [*support.REFERENCE.glob("bert_*"), support.VOCAB]:
        shutil.copy(path, tmp_path / path.name.replace("bert_", "pert_"))
    source = sources.open_source(str(tmp_path))
    fresh = loading.assign(source, PerLM(source.config))
    assert {name.split("/")[1] for name in fresh} == {"perlm"}


def test_a_tf_model_h5_gives_the_outputs_of_transformers():
    source, expected = sources.open_source(str(H5)), np.load(H5 / "expected.npz")
    model = MaskedLM(source.config)
    assert loading.assign(source, model) == []
    states = model.encoder({"input_ids": expected["input_ids"]})
    words = model.vocabulary_head(states["sequence_output"], model.encoder.get_embedding_table())
    np.testing.assert_allclose(words, expected["prediction_logits"], atol=1e-5)
    sentences = model.sentence_head(states["pooled_output"])
    np.testing.assert_allclose(sentences, expected["seq_relationship_logits"], atol=1e-5)


@pytest.mark.parametrize("name", ["bert-base-uncased", "bert-base-chinese"])
@pytest.mark.slow
def test_hub_models_load_with_every_encoder_weight_used(name, from_hub):
    from_hub(f"google-bert/{name}", "model.safetensors")
    source = sources.open_source(f"google-bert/{name}")
    encoder = modeling.BertModel(source.config)
    assert loading.assign(source, encoder) == []
    stored = {key for key in source.arrays if key.startswith("bert/")}
    assert stored == modeling.named_variables(encoder).keys()
    assert not source.config.gelu_approximate


def test_our_names_and_shapes_are_those_of_googles_chinese_model(data):
    folder = data / "tf1_checkpoints/chinese_base_index_only"
    model = MaskedLM(model_config.read(f"{folder}/bert_config.json"))
    ours = {name: list(x.shape) for name, x in modeling.named_variables(model).items()}
    assert ours == bundle.shapes(f"{folder}/bert_model.ckpt")


def test_records_and_checkpoints_of_format_1_give_the_scores_that_they_gave(tmp_path):
    folder = support.ROOT / "tests/fixtures/format1"
    flags = {"input_file": folder / "records", "init_checkpoint": folder, "output_dir": tmp_path}
    support.run(run_pretraining, **flags, do_eval=True)
    assert support.results(tmp_path) == pytest.approx(support.results(folder), abs=1e-5)


def test_a_checkpoint_from_a_later_format_is_refused(tmp_path):
    bundle.write(f"{tmp_path}/model.ckpt-1", {bundle.VERSION_KEY: np.array(99)})
    with pytest.raises(UserError, match="newer release"):
        sources.open_source(str(tmp_path))


def test_with_no_hub_the_message_asks_for_a_local_folder(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match="pass its local folder"):
        sources.open_source("nobody/nothing")
