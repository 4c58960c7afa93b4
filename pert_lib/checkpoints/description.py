"""What lies beside checkpoints, so that a later command needs only their folder."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import modeling
from pert_lib import files
from pert_lib.checkpoints import bundle
from pert_lib.data.vocabulary import Vocabulary

RUN_FILE = "pert_run.json"
CONFIG_FILE = "bert_config.json"
VOCAB_FILE = "vocab.txt"
BEST_FOLDER = "best"


@dataclasses.dataclass(frozen=True)
class Description:
    config: modeling.BertConfig
    vocabulary: Vocabulary | None
    run: Mapping[str, Any]

    def write(self, folder: str, spare: Collection[str] = ()) -> None:
        """`spare` names the files that are already there, and are the user's own."""
        contents = {CONFIG_FILE: self.config.to_json_string()}
        run = {"format_version": bundle.FORMAT_VERSION, **self.run}
        if self.vocabulary:
            contents[VOCAB_FILE] = self.vocabulary.text
            run |= self.vocabulary.settings
        for name, content in contents.items():
            if name not in spare:
                files.write(files.join(folder, name), content)
        files.write_json(files.join(folder, RUN_FILE), run)
