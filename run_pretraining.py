"""Pre-trains a model on text or records, with PerLM or MLM, on a TPU, GPUs or a CPU.

python run_pretraining.py --input_file=corpus.txt --init_checkpoint=MODEL --output_dir=out \\
    --do_train
python run_pretraining.py --input_file=train.tfrecord --output_dir=model --do_train --do_eval \\
    --bert_config_file=pert_base_en
python run_pretraining.py --preset=pert_base_en --plan_for=v3-8
"""

from collections.abc import Sequence

from pert_lib import cli
from pert_lib.messages import UserError
from pert_lib.settings import PretrainingSettings as Flags


def pretrain(flags: Flags) -> None:
    if flags.plan_for:
        from pert_lib.jobs.planning import plan

        plan.report(flags)
        return
    if not (flags.do_train or flags.do_eval):
        raise UserError("Nothing to do. Pass --do_train, --do_eval or both.")

    from pert_lib.jobs.pretraining.run import Pretraining

    run = Pretraining(flags)
    if flags.do_train:
        run.train()
    if flags.do_eval or (
        run.inputs.is_text and run.inputs.held_out and not flags.is_given("do_eval")
    ):
        run.evaluate()


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(Flags, pretrain, argv)


if __name__ == "__main__":
    main()
