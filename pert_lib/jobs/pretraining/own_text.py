"""Makes a run's records from text, under its `output_dir`, unless it has made them before."""

import collections
import dataclasses
import hashlib
import json
import posixpath
import re
from collections.abc import Iterator

from permutation import SELECTION_RATE
from pert_lib import fields, files, objective_kinds
from pert_lib.data import creation, holdout
from pert_lib.data.corpus import loader
from pert_lib.data.examples import making
from pert_lib.data.records import shards
from pert_lib.data.runners import workers
from pert_lib.messages import log
from pert_lib.settings.permuting import PAPERS
from pert_lib.settings.pretraining import PretrainingSettings
from pert_lib.text.vocabulary import Vocabulary

_FOLDER = "records"
# Lists the folders of records that were removed, by which a finished run still knows its text.
_REMOVED_FILE = ".removed_records"
_USUAL_PIPE_BYTES = 10_000_000
_COPIES_OF_FIXED_RECORDS = 10  # As create_pretraining_data.py makes.
_BYTES_OF_COPIES = 1_000_000_000  # The longest run of the recipe reads about this much.


def is_text(patterns: str | None, setting: str) -> bool:
    """Whether `patterns` names text rather than TFRecords, judged by the first non-empty file.

    Names and sidecar files are checked first, so that corrupt records are not mistaken for text.
    """
    for path in files.expand(patterns, setting) if patterns else ():
        if "tfrecord" in posixpath.basename(path) or files.is_file(shards.sidecar_path(path)):
            return False
        if files.is_stream(path):
            return True
        with files.RawFile(path) as file:
            if head := file.read(12):
                return not shards.has_tfrecord_header(head)
    return False


def size_of(patterns: str, setting: str) -> int:
    paths = files.expand(patterns, setting)
    if any(map(files.is_stream, paths)):
        return _USUAL_PIPE_BYTES
    return sum(found.length for found in map(files.stat, paths) if found)


@dataclasses.dataclass(frozen=True)
class TextRecords:
    """The text files of `input_file` or `eval_file`, and how they become records."""

    reading: creation.CorpusOptions
    recipe: making.RecordRecipe
    vocabulary: Vocabulary
    # Named by a digest of the text and the settings, so that stale records are never reused.
    folder: str
    is_piped: bool

    @classmethod
    def of(
        cls, settings: PretrainingSettings, setting: str, vocabulary: Vocabulary
    ) -> "TextRecords":
        patterns, is_training = getattr(settings, setting), setting == "input_file"
        share, size = (settings.eval_fraction or 0) * is_training, size_of(patterns, setting)
        reading = fields.subset(
            settings,
            creation.CorpusOptions,
            input_file=patterns,
            text_field=settings.text_column or "text",
            eval_fraction=share,
            num_workers=settings.num_workers or workers.available_cores(),
            longest_document=max(int(size * (share or 1) / 4), 500),
        )
        recipe = _recipe(settings, size, is_training)
        paths = files.expand(patterns, setting)
        contents = [None if files.is_stream(x) else files.fingerprint(x, whole=True) for x in paths]
        read_as = dataclasses.replace(reading, input_file="", num_workers=1, max_unknown=1)
        made_from = [
            contents,
            vars(read_as),
            recipe.saved(),
            vocabulary.digest,
            vocabulary.settings,
        ]
        name = hashlib.sha256(json.dumps([*made_from, settings.encoding]).encode()).hexdigest()[:12]
        folder = files.join(settings.output_dir, _FOLDER, name)
        return cls(reading, recipe, vocabulary, folder, None in contents)

    @property
    def records(self) -> str:
        return files.join(self.folder, "text.tfrecord")

    @property
    def held_out(self) -> str | None:
        return files.join(self.folder, "held_out.tfrecord") if self.reading.eval_fraction else None

    @property
    def is_made(self) -> bool:
        notes = map(shards.sidecar_path, filter(None, (self.records, self.held_out)))
        return all(map(files.is_file, notes))

    @property
    def has_others(self) -> bool:
        """Whether the `output_dir` has had records, but of another text or other settings."""
        parent, name = posixpath.split(self.folder)
        removed = _removed_from(posixpath.dirname(parent))
        return name not in removed and bool({*files.names_in(parent), *removed} - {name})

    def make(self) -> None:
        if self.is_piped or not self.is_made:
            outputs = [self.records], [self.held_out] if self.held_out else []
            creation.create_records(
                self.reading, self.recipe, self.vocabulary, *outputs, is_for_one_run=True
            )


def remove_all(output_dir: str) -> None:
    """Removes the records that were made from text. Whoever gets the model could decode them."""
    parent = files.join(output_dir, _FOLDER)
    if not (names := [x for x in files.names_in(parent) if re.fullmatch("[0-9a-f]{12}", x)]):
        return
    listed = sorted({*_removed_from(output_dir), *names})
    files.write(files.join(output_dir, _REMOVED_FILE), "\n".join(listed))
    has_users_files = names != files.names_in(parent)
    for folder in [files.join(parent, name) for name in names] if has_users_files else [parent]:
        files.remove_folder(folder)


def _removed_from(output_dir: str) -> list[str]:
    path = files.join(output_dir, _REMOVED_FILE)
    return list(files.read_lines(path)) if files.is_file(path) else []


def log_overlap(scored: TextRecords, training: TextRecords) -> None:
    def keys(text: TextRecords) -> Iterator[int]:
        reading = text.reading
        paths = files.expand(reading.input_file, "input_file")
        found = loader.read_documents(paths, reading.input_format, reading.text_field)
        return (holdout.key(line) for document in found for line in document.lines)

    if not (scored.is_piped or training.is_piped):
        lines = collections.Counter(keys(scored))
        if repeated := sum(lines[key] for key in {key for key in keys(training) if key in lines}):
            log.warning(
                "%s of the %s lines of `eval_file` are in `input_file` too, which flatters it.",
                f"{repeated:,}", f"{lines.total():,}",
            )  # fmt: skip


def _is_dynamic(settings: PretrainingSettings) -> bool:
    return settings.dynamic_permutation or not settings.is_decided("dynamic_permutation")


def _recipe(settings: PretrainingSettings, size: int, is_training: bool) -> making.RecordRecipe:
    objective, length = (
        objective_kinds.OBJECTIVES[settings.objective or ""],
        settings.max_seq_length or 0,
    )
    is_fixed = not (objective.permutes and _is_dynamic(settings))
    copies = min(_COPIES_OF_FIXED_RECORDS, max(_BYTES_OF_COPIES // max(size, 1), 1))
    return making.RecordRecipe(
        objective=objective.name,
        max_seq_length=length,
        max_predictions_per_seq=settings.max_predictions_per_seq
        or objective.predictions_for(length),
        masked_lm_prob=SELECTION_RATE,
        short_seq_prob=0.1,
        do_whole_word_mask=objective.selects_ngrams,
        pack_sequences=not objective.next_sentence,
        dupe_factor=copies if is_fixed and is_training else 1,
        random_seed=settings.random_seed,
        splits_sentences=False,  # Fine-tuning sees whole sentences, so pre-training does too.
        **PAPERS | settings.permutation_values(),
    )
