"""Writes the hidden states of each token of each line, as JSON Lines. `a ||| b` is a pair.

python extract_features.py --init_checkpoint=model --input_file=in.txt --output_file=out.jsonl
"""

import dataclasses
import re
from collections.abc import Sequence

from pert_lib import cli, fields
from pert_lib.fields import setting as flag
from pert_lib.messages import UserError, log
from pert_lib.settings import DeviceSettings, EncodingSettings, ModelSettings


@dataclasses.dataclass(frozen=True)
class Flags(EncodingSettings, DeviceSettings, ModelSettings):
    init_checkpoint: str = flag(None, "A checkpoint, a folder or a hub name.", required=True)
    input_file: str = flag(None, "A text or a pair on each line.", required=True)
    output_file: str = flag(None, "Where the JSON Lines go.", required=True)
    layers: str | None = flag(None, "Layers, with commas. Default: -1,-2,-3,-4, or all there are.")
    max_seq_length: int | None = flag(None, "Tokens per line. Default: 128.", low=4)
    batch_size: int = flag(32, "Lines per step.", low=1)
    use_one_hot_embeddings: bool = flag(False, "Accepted for old commands. It changes no result.")


def _layers(text: str | None, depth: int) -> list[int]:
    names = fields.comma_list(text) or ["-1", "-2", "-3", "-4"][:depth]
    if not all(re.fullmatch(r"-?\d+", name) and -depth <= int(name) < depth for name in names):
        raise UserError(f"--layers={text}: this model's layers go from {-depth} to {depth - 1}.")
    return [int(name) for name in names]


def extract(flags: Flags) -> None:
    import modeling
    from pert_lib import files
    from pert_lib.checkpoints import loading, model_files, resolution, sources
    from pert_lib.jobs import extraction
    from pert_lib.tasks.features import Setup
    from pert_lib.training import backends, prediction

    files.refuse_overwriting([flags.output_file], [flags.input_file])
    models = flags.init_checkpoint, flags.bert_config_file, flags.vocab_file
    model_files.refuse_overwriting([flags.output_file], *models)
    found = backends.connect(flags)
    source = sources.open_source(flags.init_checkpoint)
    config, vocabulary = resolution.resolve_with_vocabulary(flags, source)
    length = resolution.usable_length(flags.max_seq_length, 128, config)
    layers = _layers(flags.layers, config.num_hidden_layers)
    with found.scope():
        encoder = modeling.BertModel(config, dtype=found.dtype_policy)
    loading.assign(source, encoder)
    log.info("Parameters: %s.", f"{encoder.count_params():,}")

    predictor = prediction.for_states(encoder, layers, found)
    setup = Setup(vocabulary, length)
    lines = extraction.json_lines(flags.input_file, setup, predictor, layers, flags.batch_size)
    if found.is_chief:
        files.write(flags.output_file, lines)
        log.info("Wrote %s.", flags.output_file)
    else:
        for _ in lines:  # The chief needs this worker's share of each batch.
            pass


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(Flags, extract, argv)


if __name__ == "__main__":
    main()
