import gc
import os
import tempfile

from pert_lib import process

# Keras has one back end to a process, so the JAX tests have a session of their own.
ON_JAX = os.environ.get("KERAS_BACKEND") == "jax"
collect_ignore = [] if ON_JAX else ["training/on_jax"]
process.prepare()
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
if ON_JAX:
    os.environ["KERAS_BACKEND"] = "jax"
    os.environ["JAX_NUM_CPU_DEVICES"] = "4"
    # Most of these tests' time would go to compiling the same steps, in process after process.
    _COMPILED = tempfile.TemporaryDirectory()
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", _COMPILED.name)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
else:  # Optimising a step that runs ten times would take longer than all else in a test.
    os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
os.environ.pop("TF_CONFIG", None)

import shutil
import tarfile
import time

import filelock
import numpy as np
import pytest
import tensorflow as tf

import create_pretraining_data
import run_classifier
import run_ner
import run_pretraining
import run_squad
import run_wor
from pert_lib.files import hub
from pert_lib.messages import UserError
from tests import support

# Two devices, for the tests of mirrored training. Others run on the first.
tf.config.set_visible_devices([], "GPU")
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)


def pytest_collection_finish():
    """Or each collection below would spend most of a second on the imported libraries."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _collect_graphs():
    """Left to pile up, TensorFlow's dead graphs take minutes to free."""
    began = time.monotonic()
    yield
    if time.monotonic() - began > 1:
        gc.collect()


@pytest.fixture(scope="session")
def shared():
    folder = support.ROOT.parent / "shared"
    if not (folder / "data.tar.xz").exists():
        pytest.skip("The real data sets are not in ../shared.")
    return folder


@pytest.fixture(scope="session")
def made_once(tmp_path_factory, worker_id):
    """Returns a folder that `make` has filled: in this worker, or already in another.

    Tests in several workers read it at once, so the session fails if any has changed it.
    """
    own = tmp_path_factory.getbasetemp()
    root, contents = own if worker_id == "master" else own.parent, {}

    def listing(folder):
        return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}

    def folder_for(name, make):
        folder, mark = root / f"shared_{name}", root / f"shared_{name}.done"
        with filelock.FileLock(root / f"shared_{name}.lock"):
            if not mark.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                make(folder)
                mark.touch()
        contents[folder] = listing(folder)
        return folder

    yield folder_for
    for folder, before in contents.items():
        assert listing(folder) == before, "A test wrote to a shared fixture. Let it make a copy."


@pytest.fixture(scope="session")
def data(shared, made_once):
    def unpack(folder):
        with tarfile.open(shared / "data.tar.xz") as archive:
            archive.extractall(folder, filter="data")

    return made_once("real", unpack) / "data"


@pytest.fixture(scope="session")
def from_hub():
    def fetch(name, filename="vocab.txt"):
        try:
            path = hub.download(name, filename)
        except UserError:
            path = None
        return path or pytest.skip(f"{name} cannot be downloaded.")

    return fetch


@pytest.fixture(scope="session")
def corpus(made_once):
    def write(folder):
        (folder / "corpus.txt").write_text(support.as_text(support.documents(60)))

    return made_once("corpus", write) / "corpus.txt"


@pytest.fixture(scope="session")
def records(corpus, made_once):
    """A pattern for three shards of PerLM records."""

    def create(folder):
        support.run(
            create_pretraining_data,
            input_file=corpus,
            output_file=folder / "train",
            vocab_file=support.VOCAB,
            max_seq_length=48,
            dupe_factor=2,
            num_shards=3,
            short_seq_prob=0.5,
            num_workers=1,
        )

    return f"{made_once('records', create)}/train-*"


@pytest.fixture(scope="session")
def plain(records, made_once):
    """The output_dir of ten steps of PerLM on one device."""

    def train(folder):
        support.run(run_pretraining, **support.pretraining_flags(records, folder, do_eval=True))

    return made_once("plain", train)


@pytest.fixture(scope="session")
def original_records(tmp_path_factory):
    """The reference batch, as the original's `create_pretraining_data.py` writes records."""
    path, batch = tmp_path_factory.mktemp("bert") / "tf_examples.tfrecord", support.expected()
    names = ["input_ids", "input_mask", "segment_ids", "next_sentence_labels"]
    names += ["masked_lm_positions", "masked_lm_ids", "masked_lm_weights"]
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in range(4):
            example = tf.train.Example()
            for name in names:
                feature = example.features.feature[name]
                values = feature.float_list if name.endswith("weights") else feature.int64_list
                values.value.extend(np.ravel(batch[name][row]).tolist())
            writer.write(example.SerializeToString())
    return path


def fine_tune(script, folder, **flags):
    shared = {"init_checkpoint": support.CHECKPOINT, "output_dir": folder / "model"}
    shared |= {"do_train": True, "do_eval": True, "learning_rate": 3e-3, "num_train_steps": 150}
    support.run(script, **shared | flags, train_batch_size=16, adam_bias_correction=True)


@pytest.fixture(scope="session")
def classifier(made_once):
    def train(folder):
        support.write_table(folder / "train.csv", 400)
        support.write_table(folder / "dev.csv", 50, seed=1)
        flags = {"data_dir": folder, "keep_best_checkpoint": True, "eval_every_steps": 50}
        fine_tune(run_classifier, folder, **flags)

    return made_once("classifier", train) / "model"


@pytest.fixture(scope="session")
def tagger(made_once):
    def train(folder):
        support.write_tagged(folder / "train.txt", 300)
        support.write_tagged(folder / "dev.txt", 50)
        fine_tune(run_ner, folder, data_dir=folder)

    return made_once("tagger", train) / "model"


@pytest.fixture(scope="session")
def reader(made_once):
    def train(folder):
        flags = {
            "train_file": support.write_questions(folder / "train.json", 300),
            "do_eval": False,
        }
        flags |= {
            "predict_file": support.write_questions(folder / "dev.json", 60),
            "do_predict": True,
        }
        flags |= {"max_seq_length": 32, "max_query_length": 8, "doc_stride": 12}
        fine_tune(run_squad, folder, **flags, version_2_with_negative=True)

    return made_once("reader", train) / "model"


@pytest.fixture(scope="session")
def repairer(made_once):
    def train(folder):
        (clean := folder / "clean.txt").write_text("a b c d e f\n\n" * 1500)
        (dev := folder / "dev.txt").write_text("a b c d e f\n\n" * 75)
        fine_tune(run_wor, folder, train_file=clean, eval_file=dev, num_train_steps=300)

    return made_once("repairer", train) / "model"
