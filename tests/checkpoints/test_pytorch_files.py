"""Each way in which transformers has saved a BERT, read without PyTorch."""

import importlib.util
import io
import json
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from objectives import MaskedLM
from pert_lib.checkpoints import huggingface, loading, model_files, pytorch_files, sources
from pert_lib.messages import UserError
from tests import support

SAVED = support.ROOT / "tests/fixtures/pytorch"
FORMATS = ["zip.bin", "legacy.bin"]
TEXT = "The COVID cat <e1> singing"
TRANSFORMERS = """
import json, os, sys, torch, transformers as hf
root, reference, text = sys.argv[1:]
torch.manual_seed(0)
tokenizer = hf.BertTokenizer.from_pretrained(reference)
tokenizer.add_tokens(["covid"])
tokenizer.add_special_tokens({"additional_special_tokens": ["<e1>"]})
shape = json.load(open(reference + "/bert_config.json"))
shape |= {"vocab_size": len(tokenizer), "initializer_range": 0.2}
model = hf.BertForPreTraining(hf.BertConfig(**shape))
state, results = model.state_dict(), {}
torch.nn.init.normal_(state["cls.predictions.bias"])
for form in ("shards", "zip", "legacy", "half", "bin_shards"):
    os.mkdir(folder := f"{root}/{form}")
    tokenizer.save_pretrained(folder)
    model.config.save_pretrained(folder)
    path = folder + "/pytorch_model.bin"
    if form == "shards":
        model.save_pretrained(folder, max_shard_size="30KB")
    elif form == "bin_shards":
        places = {x: f"pytorch_model-0000{n % 2 + 1}-of-00002.bin" for n, x in enumerate(state)}
        for name in set(places.values()):
            torch.save({x: state[x] for x in state if places[x] == name}, f"{folder}/{name}")
        with open(path + ".index.json", "w") as file:
            json.dump({"metadata": {}, "weight_map": places}, file)
    else:
        saved = {name: x.half() for name, x in state.items()} if form == "half" else state
        torch.save(saved, path, _use_new_zipfile_serialization=form != "legacy")
    again = hf.BertForPreTraining.from_pretrained(folder, dtype=torch.float32)
    batch = tokenizer(text, return_tensors="pt")
    results[form] = batch.input_ids.tolist(), again(**batch).prediction_logits.tolist()
print(json.dumps(results))
"""


@pytest.mark.slow
def test_every_layout_gives_the_ids_and_logits_of_transformers(tmp_path):
    if not importlib.util.find_spec("transformers"):
        pytest.skip("transformers comes with the benchmark extra.")
    command = [sys.executable, "-c", TRANSFORMERS, tmp_path, support.REFERENCE, TEXT]
    theirs = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert len(list(tmp_path.glob("shards/*.safetensors"))) > 1
    # As in the first models on the hub: no model_type, and yet the erf form of GELU.
    config = json.loads((support.REFERENCE / "bert_config.json").read_text()) | {"vocab_size": 98}
    (tmp_path / "legacy/config.json").write_text(json.dumps(config))
    for form, (ids, logits) in theirs.items():
        (tmp_path / form / "vocab.txt").unlink(missing_ok=True)
        source = sources.open_source(str(tmp_path / form))
        assert source.vocabulary.tokenizer.encode_batch([TEXT]).ids.tolist() == ids[0][1:-1]
        assert {96, 97} < set(ids[0])
        model = MaskedLM(source.config)
        assert loading.assign(source, model) == []
        states = model.encoder({"input_ids": np.int32(ids)})["sequence_output"]
        ours = model.vocabulary_head(states, model.encoder.get_embedding_table())
        np.testing.assert_allclose(ours, logits, rtol=0, atol=2e-5, err_msg=form)


@pytest.mark.parametrize("name", FORMATS)
def test_views_of_a_shared_storage_and_each_precision_are_read(name):
    tensors = pytorch_files.read((SAVED / name).read_bytes(), name)
    block = np.arange(24.0)
    table = block.reshape(4, 6)
    wanted = {
        "whole": table, "transposed": table.T, "strided": table[1:, 1::2], "repeated": [[5, 6]] * 3,
        "scalar": 7, "empty": np.zeros((0, 3)), "half": block / 4, "bfloat16": block / 4,
        "double": block, "parameter": block * 2, "ids": range(5),
    }  # fmt: skip
    assert tensors.keys() == wanted.keys()
    for key, values in wanted.items():
        np.testing.assert_array_equal(tensors[key].astype(float), np.float64(values), strict=True)
    floats = huggingface.read([str(SAVED / name)])
    assert floats.keys() == wanted.keys() - {"ids"}
    assert {x.dtype for x in floats.values()} == {np.dtype("float32")}


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_cut_anywhere_is_refused(name):
    content = (SAVED / name).read_bytes()
    for size in [*range(0, len(content), 13), len(content) - 1]:
        with pytest.raises(UserError, match="truncated"):
            pytorch_files.read(content[:size], name)


def zip_with(name, content):
    """The fixture, with one of its members replaced."""
    with (
        zipfile.ZipFile(SAVED / "zip.bin") as old,
        zipfile.ZipFile(out := io.BytesIO(), "w") as new,
    ):
        for member in old.namelist():
            new.writestr(member, content if member == f"zip/{name}" else old.read(member))
    return out.getvalue()


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_pickle_that_calls_a_function_is_refused_and_not_run(is_zip, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    content = pickle.dumps({"weight": MakesAFolder()}, 2)
    with pytest.raises(UserError, match=r"asks for '\w+.mkdir', and PERT runs no code"):
        pytorch_files.read(zip_with("data.pkl", content) if is_zip else content, "model.bin")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("member", "content", "message"),
    [
        ("data/0", bytes(92), "outside its storage"),
        ("data/0", b"", "outside its storage"),
        ("data.pkl", pickle.dumps({"model": {}, "epoch": 3}), "no state dict"),
        ("byteorder", b"big", "big-endian"),
    ],
    ids=["short", "empty", "nested", "big-endian"],
)
def test_what_is_no_whole_state_dict_is_refused(member, content, message):
    with pytest.raises(UserError, match=message):
        pytorch_files.read(zip_with(member, content), "model.bin")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("pytorch_model.bin", "version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("model.safetensors.index.json", "{}", "no weight_map"),
        ("model.safetensors.index.json", '{"weight_map": {"a": "x.safetensors"}}', "shard x.saf"),
        ("pytorch_model.bin.index.json", '{"weight_map": {"a": "../x.bin"}}', "not lie beside"),
    ],
)
def test_an_incomplete_download_is_named(name, content, message, tmp_path):
    (tmp_path / "x.bin").write_bytes((SAVED / "zip.bin").read_bytes())
    (folder := tmp_path / "model").mkdir()
    (folder / name).write_text(content)
    for source in (folder, folder / name):
        with pytest.raises(UserError, match=message):
            sources.open_source(str(source))


def test_a_folder_with_both_kinds_still_stands_for_its_tensorflow_checkpoint(tmp_path):
    for path in [*support.REFERENCE.glob("bert_*"), SAVED / "zip.bin"]:
        (tmp_path / path.name.replace("zip", "pytorch_model")).write_bytes(path.read_bytes())
    assert sources.open_source(str(tmp_path)).name == f"{tmp_path}/bert_model.ckpt"
    with pytest.raises(UserError, match="would overwrite"):
        model_files.refuse_overwriting([f"{tmp_path}/pytorch_model.bin"], str(tmp_path))
