"""Pre-trains a model on text or records, with PerLM or MLM, on a TPU, GPUs or a CPU.

python run_pretraining.py --input_file=corpus.txt --init_checkpoint=MODEL --output_dir=out \\
    --do_train
python run_pretraining.py --input_file=train.tfrecord --output_dir=model --do_train --do_eval \\
    --bert_config_file=pert_base_en
python run_pretraining.py --preset=pert_base_en --plan_for=v3-8

objectives.py has the losses, permutation.py the input, and modeling.py the model.
"""

from collections.abc import Sequence

from pert_lib import cli
from pert_lib.settings.pretraining import PretrainingSettings


def pretrain(settings: PretrainingSettings) -> None:
    if settings.plan_for:
        from pert_lib.jobs.planning import plan

        plan.report(settings)
        return

    # These import TensorFlow, which takes seconds. --help should not wait for that.
    import objectives
    from pert_lib.jobs.pretraining import driver, preparation

    # 1. Open the records, or make them from text, and choose the settings that were left out.
    #    permutation.py shuffles the tokens: in the records, or afresh for each batch.
    job = preparation.prepare(settings)

    # 2. Build the model: the encoder of modeling.py, under objectives.PerLM or objectives.MaskedLM,
    #    which holds the heads and the loss. Load the checkpoint that it starts from, if any.
    model = driver.build_model(job, objectives.BY_NAME[job.kind.name])

    # 3. Train with the Adam of optimization.py, saving checkpoints on the way.
    step = driver.train(job, model) if settings.do_train else job.first_step

    # 4. Score the held-out records, and write eval_results.txt.
    if job.is_evaluated:
        driver.evaluate(job, model, step)

    # 5. Remove any records that step 1 made, since they hold the text.
    driver.tidy(job)


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(PretrainingSettings, pretrain, argv)


if __name__ == "__main__":
    main()
