"""Has the teacher label the sample, a block at a time, so that a stopped run loses little.

The files hold numbers alone. A resumed run finds their texts again in `unlabelled_file`.
"""

import array
import dataclasses
import hashlib
import io
import json
import re
import zipfile
import zlib
from collections.abc import Sequence

import numpy as np

from pert_lib import files
from pert_lib.files.temporary import DiskList
from pert_lib.jobs.finetuning.preparation import Job
from pert_lib.jobs.teaching.sample import Sample
from pert_lib.jobs.teaching.teacher import Teacher
from pert_lib.messages import UserError, log
from pert_lib.prediction import on_devices
from pert_lib.tasks.features import Features
from pert_lib.tasks.model import TaskModel
from pert_lib.tasks.teaching import Teaching
from pert_lib.training import precision

FOLDER = "teacher_labels"
_FILE = re.compile(r"[0-9a-f]{12}-\d+\.npz")
_ROWS_PER_STEP = 32


@dataclasses.dataclass(frozen=True)
class Labels:
    """The teacher's answers, in a file for each block of the sample."""

    folder: str
    digest: str  # Of all that the answers depend on, so that stale ones are never used.

    @classmethod
    def of(cls, teacher: Teacher, sample: Sample, student: Job) -> "Labels":
        made_from = [teacher.source.fingerprint, teacher.task.state.saved(), sample.digest]
        digest = hashlib.sha256(json.dumps(made_from).encode()).hexdigest()[:12]
        return cls(student.folder.paths.file(FOLDER), digest)

    def path(self, block: int) -> str:
        return files.join(self.folder, f"{self.digest}-{block:05}.npz")

    def write(self, block: int, answers: Sequence[np.ndarray]) -> None:
        rows, sizes = np.concatenate(answers, dtype=np.float32), list(map(len, answers))
        np.savez_compressed(content := io.BytesIO(), rows=rows, sizes=sizes)
        files.write(self.path(block), content.getvalue())

    def read(self, block: int) -> list[np.ndarray]:
        with files.reading(path := self.path(block)), files.open_binary(path) as file:
            content = io.BytesIO(file.read())
        try:
            saved = np.load(content)
            return np.split(saved["rows"], np.cumsum(saved["sizes"])[:-1])
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError):
            raise UserError(f"{path} is damaged. Delete it, and it is made again.") from None

    def remove_stale(self) -> None:
        for name in filter(_FILE.fullmatch, files.names_in(self.folder)):
            if not name.startswith(self.digest):
                files.remove(files.join(self.folder, name))


def label(
    teaching: Teaching, teacher: Teacher, model: TaskModel, sample: Sample, blocks: int, job: Job
) -> Labels:
    """Labels those of the sample's first `blocks` that have no file yet. `job` is the student's."""
    labels, devices, settings = Labels.of(teacher, sample, job), job.predictor.devices, job.settings
    if not (missing := [x for x in range(blocks) if not files.is_file(labels.path(x))]):
        return labels
    encoded, sizes, count = DiskList(), array.array("i"), 0
    for block in missing:
        features = teacher.task.encode(sample.blocks[block], teacher.setup)
        encoded.append({name: x for name, x in vars(features).items() if name != "setup"})
        sizes.extend(features.sizes())
        count += len(features.examples)
    log.info("The teacher labels %s%s texts.", f"{count:,}", " more" * (len(missing) < blocks))

    rows = settings.choosing({"predict_batch_size": _ROWS_PER_STEP}).predict_batch_size
    predictor = on_devices.for_task(model, devices, settings.pack_sequences)
    stream = (Features(teacher.setup, **kept) for kept in encoded)
    # These answers only train the student, so they are computed in the precision of its steps.
    with job.folder.saver.locked(), precision.computing_in(settings.precision, model):
        if devices.is_chief:
            labels.remove_stale()
        results = predictor.logits_by_block(stream, sizes, count, rows)
        for block, (features, logits) in zip(missing, results, strict=True):
            if devices.is_chief:
                labels.write(block, teaching.answers(teacher.task, features, logits.rows))
    devices.all_gather(0)  # The chief has written the last block by now.
    return labels
