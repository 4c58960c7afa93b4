"""An export for the original BERT's scripts."""

import modeling
from pert_lib import files
from pert_lib.checkpoints import bundle, mean_pooling
from pert_lib.checkpoints.description import Description
from pert_lib.jobs.export.contents import Contents
from pert_lib.messages import UserError, listing, log
from pert_lib.text.word_piece_vocabulary import require_word_pieces


def write(contents: Contents, folder: str) -> None:
    arrays, config = mean_pooling.as_extra_layer(contents.arrays, contents.config)
    if config.family != modeling.BertConfig.family:
        raise UserError(f"The original BERT cannot run {config.family}. Choose another `format`.")
    require_word_pieces(contents.vocabulary, "`format=tf1`", "Choose another `format`.")
    if config.hidden_act == "gelu" and not config.gelu_approximate:
        log.warning(
            "This model uses the erf form of GELU and the original BERT the tanh form, so "
            "outputs there will differ by about 1e-3."
        )
    if rules := contents.vocabulary.settings["tokenizer"]:
        log.warning("The original BERT's tokenizer does not follow %s.", listing(rules))
    if config.layer_norm_eps != modeling.BertConfig.layer_norm_eps:
        log.warning("The original BERT does not follow this model's layer_norm_eps.")
    if contents.long_texts == "tail":
        log.warning(
            "This model reads the last %d tokens of a text, and the original BERT would give it "
            "the first. Cut long texts to their ends before they reach it.",
            contents.max_seq_length,
        )
    Description(config, contents.vocabulary, contents.run).write(folder)
    bundle.write(files.join(folder, "bert_model.ckpt"), arrays)
