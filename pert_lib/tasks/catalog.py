"""The table of tasks. The API, the experiments and `model.evaluate` find a task here."""

from collections.abc import Mapping

from pert_lib.tasks.classification.settings import ClassificationSettings
from pert_lib.tasks.entities.settings import EntitySettings
from pert_lib.tasks.questions.settings import QuestionSettings
from pert_lib.tasks.settings import TaskSettings
from pert_lib.tasks.word_order.settings import WordOrderSettings

_ALL = (ClassificationSettings, EntitySettings, QuestionSettings, WordOrderSettings)
TASKS: Mapping[str, type[TaskSettings]] = {kind.TASK: kind for kind in _ALL}
BY_SCRIPT: Mapping[str, type[TaskSettings]] = {kind.SCRIPT: kind for kind in _ALL}
