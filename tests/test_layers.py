"""What import-linter cannot see: the files at the top, messages, and the caller's process."""

import ast
import csv
import gc
import graphlib
import os
import re
import subprocess
import sys
import tomllib
from unittest import mock

import grimp
import pytest

import run_classifier
from pert_lib import flag_text, process
from pert_lib.messages import UserError, log
from pert_lib.objective_kinds import OBJECTIVES
from pert_lib.tasks.classification.task import Classification
from pert_lib.tasks.heads import HEADS
from pert_lib.tasks.split import Split
from tests import support

LIBRARY = support.ROOT / "pert_lib"
# A comparison's report suggests flags, and is the same file whoever asked for it.
KNOW_FLAGS = ("cli/", "flag_text.py", "experiments/comparison/report.py")


def nodes(paths):
    return ((path.name, node) for path in paths for node in ast.walk(ast.parse(path.read_text())))


def test_no_message_below_the_scripts_names_a_flag():
    paths = [
        x for x in LIBRARY.rglob("*.py") if not str(x.relative_to(LIBRARY)).startswith(KNOW_FLAGS)
    ]
    texts = [(name, x.value) for name, x in nodes(paths) if isinstance(x, ast.Constant)]
    # These are flags of zstd, Beam and XLA.
    flag = re.compile(r"(?<![\w=`-])--(?!long|runner|dask_|xla_)[a-z]{2}")
    assert [x for x in texts if flag.search(str(x[1]))] == []


def test_a_setting_is_a_flag_to_a_script_and_a_parameter_to_python(tmp_path):
    with pytest.raises(UserError, match="needs `train_file` or `data_dir`") as raised:
        Classification().read(Split("train", None, None, True))
    shown = flag_text.with_flags(f"{raised.value} `labels=a,b`, `other`")
    assert shown.endswith("needs --train_file or --data_dir. --labels=a,b, `other`")


def test_no_file_compares_with_the_name_of_a_head_or_an_objective():
    def is_asked(node):
        return re.search(r"(head|kind|objective)$", ast.unparse(node.left))

    found = [
        (name, ast.unparse(node))
        for name, node in nodes([*LIBRARY.rglob("*.py"), *support.ROOT.glob("*.py")])
        if isinstance(node, ast.Compare) and is_asked(node)
        if any(getattr(x, "value", None) in (*HEADS, *OBJECTIVES) for x in ast.walk(node))
    ]
    assert found == []


def test_the_libraries_at_the_top_import_nothing_of_pert_lib():
    names = ("modeling", "objectives", "optimization", "pert_config", "tokenization")
    paths = [support.ROOT / f"{name}.py" for name in names]
    imports = [x for _, x in nodes(paths) if isinstance(x, ast.Import | ast.ImportFrom)]
    assert not any("pert_lib" in ast.unparse(node) for node in imports)


def test_the_permutation_needs_only_the_array_operations():
    imports = (ast.unparse(x) for _, x in nodes([support.ROOT / "permutation.py"]))
    ours = [x for x in imports if x.startswith(("from pert_lib", "import pert_lib"))]
    assert ours and all("arrays" in x for x in ours)


def test_the_library_imports_no_script_and_starts_no_command():
    scripts = {x.stem for x in support.ROOT.glob("*.py") if "\ndef main(" in x.read_text()}
    graph = grimp.build_graph("pert_lib", include_external_packages=True, cache_dir=None)
    assert len(scripts) == 12 and not graph.modules & {*scripts, "subprocess"}
    by_name = [x.name for x in LIBRARY.rglob("*.py") if "import_module" in x.read_text()]
    assert sorted(by_name) == ["storage.py", "user_code.py"]  # The first imports TensorFlow.


def test_contributing_lists_the_layers_that_the_linter_enforces():
    project = tomllib.loads((support.ROOT / "pyproject.toml").read_text())
    enforced = [x.split(" | ") for x in project["tool"]["importlinter"]["contracts"][0]["layers"]]
    table = (support.ROOT / "CONTRIBUTING.md").read_text().partition("| Layer | Holds |\n")[2]
    rows = table.partition("\n\n")[0].splitlines()[1:]
    assert [re.findall(r"`(\w+)/?`", row.split("|")[1]) for row in rows] == enforced


def test_no_files_import_each_other_in_a_circle_even_for_types():
    graph = grimp.build_graph("pert_lib", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    graphlib.TopologicalSorter(imports).prepare()  # Raises an error that lists a circle.


def test_no_private_part_of_keras_is_used():
    text = "".join(x.read_text() for x in [*LIBRARY.rglob("*.py"), *support.ROOT.glob("*.py")])
    assert not re.findall(r"keras\.src|_get_variable_index|\._trainable_variables", text)


def test_reading_text_tables_and_configs_imports_no_framework(corpus, tmp_path):
    support.write_table(tmp_path / "train.csv", 4)
    program = f"""
import sys
from pert_lib.checkpoints import model_config, model_files
from pert_lib.data.corpus import loader
from pert_lib.tasks.classification.task import Classification
import pert_lib.tasks.entities.task, pert_lib.tasks.questions.task, pert_lib.tasks.word_order.task
from pert_lib.tasks.split import Split
assert len(list(loader.read_documents(["{corpus}"]))) == 60
assert Classification().read(Split("train", None, "{tmp_path}", True))
assert model_config.read("pert_base_zh").vocab_size == 21128
assert model_files.load_vocabulary("{support.REFERENCE}", None).tokenizer.tokenize("a") == ["a"]
assert not sys.modules.keys() & {{"tensorflow", "keras", "jax"}}
"""
    subprocess.run([sys.executable, "-c", program], cwd=support.ROOT, check=True)


def test_main_leaves_its_callers_process_as_it_was(tmp_path, capsys, monkeypatch):
    def state():
        return dict(os.environ), gc.get_threshold(), csv.field_size_limit(), log.level, log.handlers

    monkeypatch.delenv("KERAS_BACKEND")
    monkeypatch.setattr(process, "ctypes", native := mock.Mock())
    monkeypatch.setattr(process, "gc", native)
    (tmp_path / "train.csv").write_text(f'text,label\n"{"a " * 10**5}",x\n')
    before = state()
    flags = {"data_dir": tmp_path, "output_dir": tmp_path / "out", "do_train": True}
    assert "shape is unknown" in support.refusal(capsys, run_classifier, **flags)
    assert state() == before
    assert csv.field_size_limit() < 2 * 10**5
    assert not native.mock_calls


def test_restarts_are_counted_and_end(monkeypatch, caplog):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(os, "execve", execve := mock.Mock())
    execve.side_effect = lambda program, arguments, environment: os.environ.update(environment)
    for _ in range(5):
        process.restart(3)
    assert execve.call_count == 3
    assert "--max_restarts=3" in flag_text.with_flags(caplog.text)
