import csv
import hashlib
import importlib
import io
import json
import shlex
import shutil

import pytest

import run_experiments
import run_ner
from pert_lib import cli, configs, files
from pert_lib.experiments import own_process
from pert_lib.experiments.paper import plan, report
from pert_lib.experiments.paper.tables import BENCHMARKS, PUBLISHED, TABLES
from pert_lib.experiments.settings import ExperimentSettings
from pert_lib.tasks.catalog import TASKS
from tests import support


@pytest.fixture
def launched(monkeypatch):
    """Runs each script in this process, which saves importing TensorFlow again."""

    def call(job, settings):
        scripts.append(settings.SCRIPT)
        job(settings)

    scripts = []
    monkeypatch.setattr(own_process, "call", call)
    return scripts


@pytest.fixture
def data_dir(tmp_path):
    (folder := tmp_path / "data/peoples_daily").mkdir(parents=True)
    support.write_tagged(folder / "train.txt", 40)
    support.write_tagged(folder / "dev.txt", 20)
    return folder.parent


@pytest.mark.slow
def test_a_table_is_measured_marked_where_data_is_missing_and_resumed(
    data_dir, launched, tmp_path, capsys
):
    flags = {"table": 6, "data_dir": data_dir, "output_dir": tmp_path / "out"}
    flags |= {"checkpoints": f"PERT-base={support.CHECKPOINT}"}
    flags["finetuning_flags"] = "--max_seq_length=32 --num_train_steps=3"
    support.run(run_experiments, **flags, num_seeds=1)
    assert "No data for MSRA-NER" in capsys.readouterr().err.partition("runs are already done")[0]
    support.run(run_experiments, **flags, num_seeds=2)
    assert launched == ["run_ner"] * 2

    runs = sorted((tmp_path / "out/finetuning").iterdir())
    recalls = [100 * support.results(folder)["dev_recall"] for folder in runs]
    cells = {x["column"]: x for x in csv.DictReader((tmp_path / "out/table6.csv").open())}
    assert cells["MSRA-NER test F1"]["measured"] == "no data"
    assert cells["People's Daily dev R"]["scores"] == f"{recalls[0]:.2f} {recalls[1]:.2f}"
    page = (tmp_path / "out/table6.md").read_text()
    assert f"{max(recalls):.1f} ({sum(recalls) / 2:.1f})" in page
    assert "People's Daily: 40 train, 20 dev." in page
    assert f"Models. PERT-base: {support.CHECKPOINT}." in page.replace("\\", "")
    assert r"Fine-tuning had flags that the paper's settings do not: --max\_seq" in page


@pytest.mark.slow
def test_a_tables_run_has_a_process_of_its_own_and_gives_what_its_command_does(
    data_dir, tmp_path, capsys
):
    flags = {"table": 6, "data_dir": data_dir, "output_dir": tmp_path / "out", "num_seeds": 1}
    flags["checkpoints"] = f"Mine={support.CHECKPOINT} --num_train_steps=3 --max_seq_length=32"
    support.run(run_experiments, **flags, keep_checkpoints=True)
    assert "[1/1] Mine, peoples_daily, seed 1" in capsys.readouterr().err
    assert "Row Mine had flags" in (tmp_path / "out/table6.md").read_text()

    (folder,) = (tmp_path / "out/finetuning").iterdir()
    command, *lines = (folder / "log.txt").read_text().splitlines()
    assert "Training for 3 steps." in lines and "global_step = 3" in lines
    arguments = [word for word in shlex.split(command) if word.startswith("--")]
    support.run(run_ner, *arguments, output_dir=tmp_path / "by_hand")
    support.assert_same_state(folder, tmp_path / "by_hand")


def write_pairs(folder, **splits):
    folder.mkdir(parents=True, exist_ok=True)
    for split, line in splits.items():
        (folder / f"{split}.tsv").write_text(f"{line}\n" * 30_000)


def table_5(tmp_path, **changes):
    flags = {"table": 5, "data_dir": tmp_path, "output_dir": tmp_path / "out", "num_seeds": 1}
    return flags | {"checkpoints": support.CHECKPOINT} | changes


def test_a_test_split_without_labels_is_listed_as_missing_and_dev_is_still_scored(tmp_path, capsys):
    write_pairs(tmp_path / "bq_corpus", train="a\tb\t0", dev="a\tb\t1", test="a\tb")
    support.run(run_experiments, **table_5(tmp_path), dry_run=True)
    printed = capsys.readouterr()
    assert "No data for BQ Corpus test: it has no labels" in printed.err
    assert f"--eval_splits=dev={tmp_path}/bq_corpus/dev.tsv " in printed.out


def test_other_tasks_are_not_read_unless_they_have_scores_to_show(tmp_path, launched, capsys):
    for name in ("lcqmc", "bq_corpus"):
        (tmp_path / name).mkdir()
        for split in ("train", "dev"):
            (tmp_path / name / f"{split}.tsv").write_text("a\tb\t0\nb\ta\t1\n")
    (tmp_path / "ocnli").mkdir()
    (tmp_path / "ocnli/train.json").write_text("{broken")
    flags = table_5(tmp_path, finetuning_flags="--max_seq_length=8 --num_train_steps=1")
    for task in ("lcqmc", "bq"):
        support.run(run_experiments, **flags, tasks=task)
    cells = {x["column"]: x for x in csv.DictReader((tmp_path / "out/table5.csv").open())}
    assert [name for name in cells if cells[name]["scores"]] == [
        "LCQMC dev Acc",
        "BQ Corpus dev Acc",
    ]
    assert cells["OCNLI dev Acc"]["measured"] == "not run"
    assert "ocnli/train.json" in support.refusal(capsys, run_experiments, **flags)


def test_a_label_corrected_late_in_a_file_makes_a_new_run(tmp_path, capsys):
    write_pairs(tmp_path / "lcqmc", train="a\tb\t0", dev="a\tb\t1")
    dev, folders = tmp_path / "lcqmc/dev.tsv", []
    for last_label in "101":
        dev.write_text(f"{dev.read_text()[:-2]}{last_label}\n")
        support.run(run_experiments, **table_5(tmp_path), dry_run=True)
        folders.append(capsys.readouterr().out.split("--output_dir=")[1])
    assert folders[0] == folders[2] != folders[1]


def planned(tmp_path, key, **changes):
    given = {"table": key, "num_seeds": 1, "data_dir": tmp_path, "output_dir": tmp_path / "out"}
    return plan.make_plan(TABLES[key], ExperimentSettings.of(given | changes)).grid.runs


@pytest.mark.parametrize(
    ("name", "old", "new", "stages_kept"),
    [
        ("corpus.txt", "end", "fin", 0),
        ("presets/pert_data_zh.flags", "=512", "=256", 0),
        ("presets/pert_base_zh.json", "768", "384", 1),
        ("presets/tnews.flags", "--task_name", "--adam_bias_correction\n--task_name", 2),
        ("my.flags", "3", "4", 2),
        ("presets/pert_data_zh.flags", "the paper's", "a comment on", 3),
    ],
)
def test_a_change_to_any_input_makes_new_runs_from_its_stage_on(
    name, old, new, stages_kept, tmp_path, monkeypatch
):
    monkeypatch.setattr(configs, "_FOLDER", shutil.copytree(configs._FOLDER, tmp_path / "presets"))
    (tmp_path / "tnews").mkdir()
    for split in ("train", "dev"):
        (tmp_path / f"tnews/{split}.json").write_text('{"sentence": "a", "label": "100"}')
    (tmp_path / "corpus.txt").write_text("a\n" * 10**5 + "end")
    (tmp_path / "my.flags").write_text("--num_train_epochs=3")
    flags = {
        "corpus": f"{tmp_path}/corpus.txt",
        "finetuning_flags": f"--flagfile={tmp_path}/my.flags",
    }
    before = planned(tmp_path, "12", **flags)
    (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))
    kept = {run.settings.SCRIPT for run in planned(tmp_path, "12", **flags) if run in before}
    assert kept == set(
        ["create_pretraining_data", "run_pretraining", "run_classifier"][:stages_kept]
    )


def test_a_models_casing_counts_and_the_first_releases_runs_are_found(data_dir, tmp_path, caplog):
    model = shutil.copytree(support.REFERENCE, tmp_path / "model") / "bert_model.ckpt"
    (first,) = planned(data_dir, "6", checkpoints=str(model))
    (model.parent / "pert_run.json").write_text('{"do_lower_case": false}')
    assert planned(data_dir, "6", checkpoints=str(model)) != [first]

    flags = {name: value for name, value in first.values.items() if name != "output_dir"}
    data = [files.fingerprint(f"{data_dir}/peoples_daily/{x}.txt") for x in ("train", "dev")]
    inputs = json.dumps([flags, [files.fingerprint(f"{model}.index"), data]], sort_keys=True)
    files.make_folder(old := first.folder[:-10] + hashlib.sha256(inputs.encode()).hexdigest()[:10])
    assert planned(data_dir, "6", checkpoints=str(model))[0].folder == old
    assert "did not record what its preset held" in caplog.text


@pytest.mark.parametrize(
    ("dev", "extra", "message"),
    [
        ("a\tb", "", "dev.tsv, line 1: 2 field(s) where 3 are expected"),
        ("a\tb\t1", "--learning_rat=1", "no setting 'learning_rat'. Did you mean --learning_rate"),
        ("a\tb\t1", "--random_seed=1", "may not hold --random_seed"),
        ("a\tb\t1", "--learning_rate 1", "--finetuning_flags must read --name=value"),
    ],
)
def test_faulty_data_and_flags_are_refused_before_any_run(
    dev, extra, message, launched, tmp_path, capsys
):
    write_pairs(tmp_path / "lcqmc", train="a\tb\t0", dev=dev)
    flags = table_5(tmp_path, finetuning_flags=extra)
    assert message in support.refusal(capsys, run_experiments, **flags)
    assert not launched


@pytest.mark.slow
def test_figure_2_is_a_plot_over_a_folders_checkpoints(data_dir, launched, tmp_path):
    steps = f"0={support.CHECKPOINT},10={support.REFERENCE}/model.ckpt-10"
    flags = {"table": "figure2", "data_dir": data_dir, "output_dir": tmp_path, "checkpoints": steps}
    support.run(
        run_experiments,
        **flags,
        num_seeds=1,
        finetuning_flags="--max_seq_length=32 --num_train_steps=1",
    )
    assert (tmp_path / "figure2.png").read_bytes().startswith(b"\x89PNG")
    assert "Difference" not in (tmp_path / "figure2.md").read_text()


@pytest.mark.slow
def test_tables_11_and_12_run_from_text_to_scores_and_share_their_default_model(
    corpus, launched, tmp_path
):
    (folder := tmp_path / "tnews").mkdir()
    for name in ("train.json", "dev.json"):
        rows = (
            {"sentence": word, "label": str(100 + i % 2)} for i, word in enumerate(support.WORDS)
        )
        (folder / name).write_text("\n".join(map(json.dumps, rows)))
    config = support.config_with(tmp_path, num_hidden_layers=1)
    steps = "--max_seq_length=32 --train_batch_size=4 --num_train_steps=1"
    flags = {"corpus": corpus, "data_dir": tmp_path, "output_dir": tmp_path / "out", "num_seeds": 1}
    flags["data_flags"] = f"--vocab_file={support.VOCAB} --max_seq_length=32 --segmenter=none"
    flags["pretraining_flags"] = f"{steps} --bert_config_file={config} --max_eval_steps=1"
    for table in ("11", "12"):
        support.run(run_experiments, **flags, table=table, finetuning_flags=steps)
        cells = csv.DictReader((tmp_path / f"out/table{table}.csv").open())
        scored = [cell for cell in cells if cell["scores"] and "TNEWS" in cell["column"]]
        assert len(scored) == len(TABLES[table].variants)
    assert launched.count("run_pretraining") == launched.count("run_classifier") == 4


@pytest.mark.parametrize(
    ("table", "variant"),
    [
        (10, "--permutation_granularity=ngram"),
        (11, "--prediction_space=global"),
        (12, "--full_prediction"),
    ],
)
def test_a_dry_run_prints_commands_that_the_scripts_accept(
    table, variant, corpus, launched, tmp_path, capsys
):
    (folder := tmp_path / "tnews").mkdir()
    for name in ("train.json", "dev.json"):
        (folder / name).write_text('{"sentence": "a", "label": "100"}')
    flags = {"table": table, "corpus": corpus, "data_dir": tmp_path, "output_dir": tmp_path / "out"}
    support.run(run_experiments, **flags, dry_run=True, finetuning_flags="--nopack_sequences")
    printed = capsys.readouterr().out
    assert variant in printed
    assert "--pack_sequences=False" in printed
    assert printed.count("preset=tnews") == 5 * len(TABLES[str(table)].variants)
    for line in printed.splitlines():
        program, *arguments = shlex.split(line.removeprefix("python "))
        name = program.removeprefix("pert-").removesuffix(".py").replace("-", "_")
        with pytest.raises(SystemExit, match=r"^0$"):
            importlib.import_module(name).main([*arguments, "--only_check_args"])
    assert not launched
    assert not (tmp_path / "out").exists()


def test_the_difference_is_ours_less_the_papers_and_names_stay_text():
    table = TABLES["4"]
    cells = [[70.0, 68.0], *["not run"] * (len(table.columns) - 1)]
    text = report.markdown(table, {"PERT-base": cells}, 2, [])
    assert "| PERT-base, measured | 70.0 (69.0) | not run |" in text
    assert "| PERT-base, the paper's | 68.5 (68.1) |" in text
    assert "| Difference | +1.5 (+0.9) | - |" in text
    assert r"a\|\<b\>" in report.markdown(table, {"a|<b>": cells}, 2, [])
    assert list(csv.reader(io.StringIO(report.as_csv(table, {"=1": cells}))))[1][0] == "'=1"


@pytest.mark.parametrize("key", [key for key in TABLES if key != "figure2"])
def test_the_papers_rows_have_a_cell_for_each_column(key):
    table = TABLES[key]
    widths = {len(row) for row in table.paper_rows().values()}
    assert widths == {len(table.columns) + bool(table.variants)}


def test_each_tasks_preset_is_accepted_by_its_script():
    with_presets = [x for x in BENCHMARKS.values() if x.preset in configs.names(".flags")]
    assert len(with_presets) == 16
    for task in with_presets:
        kind = TASKS[task.task]
        assert cli.parse(kind, [f"--preset={task.preset}", "--output_dir=x"]) != kind(
            output_dir="x"
        )


def test_a_dry_run_counts_the_steps_and_flops_of_the_chosen_tasks(tmp_path, capsys):
    for name in ("lcqmc", "bq_corpus"):
        write_pairs(tmp_path / name, train="a\tb\t0\nb\ta\t1", dev="a\tb\t1")
    flags = table_5(tmp_path, num_seeds=2, tasks="LCQMC", dry_run=True)
    extra = "--max_seq_length=32 --train_batch_size=100 --num_train_epochs=2"
    support.run(run_experiments, **flags, finetuning_flags=extra)
    printed = capsys.readouterr()
    config = json.loads((support.REFERENCE / "bert_config.json").read_text())
    width, inner = config["hidden_size"], config["intermediate_size"]
    # Five tokens an example. A product is two operations, done once forwards and twice backwards.
    products = 4 * width * width + 2 * width * inner + 2 * 5 * width
    flops = 2 * 2 * 60_000 * 5 * config["num_hidden_layers"] * products * 6
    assert f"In all: 2,400 steps and {flops:.2e} FLOPs." in printed.err
    assert "preset=bq" not in printed.out
    assert "has no mrpc" in support.refusal(capsys, run_experiments, **flags | {"tasks": "mrpc"})


@pytest.mark.parametrize("key", ["4", "5", "6", "7", "9"])
def test_a_tables_preset_names_published_models_for_the_papers_rows(key):
    arguments = [f"--preset=table{key}", "--data_dir=x", "--output_dir=y"]
    flags = cli.parse(ExperimentSettings, arguments)
    models = dict(item.split("=") for item in flags.checkpoints.split(","))
    assert set(models) == {row for row in TABLES[flags.table].paper_rows() if row[:4] == "PERT"}
    assert flags.table == key
    assert all(PUBLISHED[name][0].endswith("en") == (key == "9") for name in models.values())
