"""DistilBERT and ELECTRA, on small random models that transformers makes and runs."""

import json
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

import modeling
from pert_lib import api
from pert_lib.checkpoints import sources
from pert_lib.jobs import trained
from pert_lib.tasks import saved_head
from tests import support
from tests.jobs.test_export import INPUTS

# Makes the models in a folder that is empty. Prints the outputs of those that it holds.
TRANSFORMERS = """
import json, pathlib, sys, torch, transformers as hf
root, (ids, mask, segments) = pathlib.Path(sys.argv[1]), map(torch.tensor, json.loads(sys.argv[2]))
shape = dict(vocab_size=96, initializer_range=0.2, max_position_embeddings=64)
electra = dict(hidden_size=32, num_hidden_layers=2, intermediate_size=48, **shape)
configs = {
    "distilbert": ("DistilBert", dict(dim=32, n_layers=2, n_heads=4, hidden_dim=48, **shape)),
    "narrow": ("Electra", dict(embedding_size=16, **electra)),
    "wide": ("Electra", dict(embedding_size=32, **electra)),
}
tasks = "ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering"
vocab = {token: index for index, token in enumerate(open(sys.argv[3]).read().split())}
torch.manual_seed(0)
for name, (title, values) in () if any(root.iterdir()) else configs.items():
    for kind in ("Model", "ForMaskedLM", *tasks, *["ForPreTraining"] * (title == "Electra")):
        model = getattr(hf, title + kind)(getattr(hf, title + "Config")(**values))
        for weight in model.parameters():
            weight.data += 0.1 * torch.randn_like(weight)
        model.save_pretrained(root / f"{name}-{kind}")
        getattr(hf, title + "Tokenizer")(vocab=vocab).save_pretrained(root / f"{name}-{kind}")
results = {}
for folder in root.iterdir():
    kind = folder.name.partition("-")[2] if "For" in folder.name.replace("ForPre", "") else ""
    model, info = getattr(hf, "AutoModel" + kind).from_pretrained(folder, output_loading_info=True)
    assert not info["missing_keys"], (folder, info)
    inputs = dict(input_ids=ids, attention_mask=mask, token_type_ids=segments)
    out = model(**{x: inputs[x] for x in hf.AutoTokenizer.from_pretrained(folder)("a", "b")})
    out = torch.stack(out[:2], -1) if "Question" in kind else out[0]
    results[folder.name] = model.config.model_type, out.tolist()
print(json.dumps(results))
"""


def in_transformers(root):
    support.needs("transformers")
    command = [
        sys.executable,
        "-c",
        TRANSFORMERS,
        root,
        json.dumps([*INPUTS.values()]),
        support.VOCAB,
    ]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return (root := tmp_path_factory.mktemp("families")), in_transformers(root)


def ours(folder):
    source, inputs = sources.open_source(str(folder)), {k: np.int32(x) for k, x in INPUTS.items()}
    network = trained.restore(source, source.config)
    if saved_head.name_in(source):
        return network.logits(inputs).numpy()
    states = network(inputs)["sequence_output"]
    if "MaskedLM" not in folder.name:
        return states.numpy()
    for name, weight in modeling.named_variables(
        head := modeling.MaskedLMHead(source.config)
    ).items():
        weight.assign(source.arrays[name])
    return head(states, network.get_embedding_table()).numpy()


def assert_near(found, theirs, name):
    real = np.array(INPUTS["input_mask"], bool) if np.ndim(found) == 3 else ...
    np.testing.assert_allclose(np.array(found)[real], np.array(theirs)[real], 0, 1e-4, err_msg=name)


@pytest.mark.slow
def test_every_head_gives_the_outputs_of_transformers_here_and_after_an_export(made, tmp_path):
    root, theirs = made
    assert len(theirs) == 17
    for name, (_, outputs) in theirs.items():
        assert_near(ours(root / name), outputs, name)
        assert not saved_head.foreign_weights(sources.open_source(str(root / name)))
        api.load(root / name).export(tmp_path / name)
        assert_near(ours(tmp_path / name), outputs, name)
    for name, (model_type, outputs) in in_transformers(tmp_path).items():
        assert model_type == theirs[name][0]
        assert_near(outputs, theirs[name][1], name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["distilbert-ForMaskedLM", "narrow-ForPreTraining"])
def test_it_is_pretrained_and_served_as_its_own_family(name, made, corpus, tmp_path):
    start = api.load(made[0] / name)
    flags = {"num_train_steps": 2, "num_warmup_steps": 0, "num_workers": 1}
    model = api.pretrain(corpus, init_checkpoint=start, output_dir=tmp_path / "run", **flags)
    assert model.encoder.config == start.encoder.config
    assert 0 < np.abs(model.embed("the cat") - start.embed("the cat")).max() < 0.5
    model.export(tmp_path / "onnx", "onnx")
    np.testing.assert_allclose(
        api.load(tmp_path / "onnx").embed("a ox"), model.embed("a ox"), 0, 1e-4
    )
    with pytest.raises(api.UserError, match="original BERT cannot run"):
        model.export(tmp_path / "tf1", "tf1")


def test_another_family_is_refused_before_its_weights_are_fetched(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "modernbert"}')
    with (
        mock.patch(
            "huggingface_hub.hf_hub_download", return_value=str(tmp_path / "config.json")
        ) as download,
        pytest.raises(api.UserError, match=r"modernbert.*bert, distilbert, electra, roberta"),
    ):
        api.load("owner/name@refs/pr/1")
    download.assert_called_once_with("owner/name", "config.json", revision="refs/pr/1")
