"""Saves the config, vocabulary and manifest, so that later commands need only the folder."""

import dataclasses
from collections.abc import Collection

from pert_config import BertConfig
from pert_lib import files
from pert_lib.checkpoints import trained_texts
from pert_lib.checkpoints.manifest import FORMAT_VERSION, RUN_FILE, Manifest
from pert_lib.text.vocabulary import Vocabulary
from pert_lib.text.word_piece_vocabulary import WordPieceVocabulary

CONFIG_FILE = "bert_config.json"
BEST_FOLDER = "best"
TEACHER_FOLDER = "teacher"  # The run of a teacher that was fine-tuned for this one.


@dataclasses.dataclass(frozen=True)
class Description:
    config: BertConfig
    vocabulary: Vocabulary | None
    run: Manifest
    trained_texts: Collection[int] = ()

    @property
    def model_files(self) -> tuple[str, ...]:
        """The names of the config's file and the vocabulary's."""
        return CONFIG_FILE, (self.vocabulary or WordPieceVocabulary).FILE

    def write(self, folder: str, spare: Collection[str] = ()) -> None:
        """Writes the files, except those named in `spare`, which are the user's own."""
        contents = {CONFIG_FILE: self.config.to_json_string()}
        run = {"format_version": FORMAT_VERSION, **self.run}
        if self.vocabulary:
            contents[self.vocabulary.FILE] = self.vocabulary.text
            run |= self.vocabulary.settings | {"vocabulary": self.vocabulary.stamp}
        if self.trained_texts:
            trained_texts.write(folder, self.trained_texts)
        for name, content in contents.items():
            if name not in spare:
                files.write(files.join(folder, name), content)
        files.write_json(files.join(folder, RUN_FILE), run)
