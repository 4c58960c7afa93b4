"""Turns text into TFRecords for pre-training: permuted for PerLM, or masked for BERT's MLM.

python create_pretraining_data.py --input_file=corpus.txt --output_file=train.tfrecord \\
    --vocab_file=vocab.txt

permutation.py has the method, which is section 3.2 of the paper.
"""

from collections.abc import Sequence

from pert_lib import cli
from pert_lib.data.runners import workers
from pert_lib.settings.records import RecordSettings


def create(settings: RecordSettings) -> None:
    if settings.num_workers != 1 and not settings.beam_options:
        workers.warm_up()  # The workers import their libraries while this process imports its own.

    from pert_lib.jobs import make_records

    # 1. Load the vocabulary. tokenization.py cuts text into its word pieces.
    vocabulary = make_records.open_vocabulary(settings)

    # 2. Settle what a record holds: its length, and the options of permutation.py.
    recipe = make_records.recipe_for(settings)

    # 3. Read the documents, and lay their sentences out as [CLS] A [SEP] B [SEP]. For PerLM,
    #    `permutation.permute` then selects n-grams, shuffles their tokens and labels their
    #    positions. For MLM, the selected tokens are masked. Write the rows in a random order.
    make_records.write(settings, vocabulary, recipe)


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(RecordSettings, create, argv)


if __name__ == "__main__":
    main()
