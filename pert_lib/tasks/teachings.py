"""How each task is taught, by its name in `catalog.py`."""

from collections.abc import Mapping

from pert_lib.tasks.classification.teaching import ClassificationTeaching
from pert_lib.tasks.entities.teaching import EntityTeaching
from pert_lib.tasks.questions.teaching import QuestionTeaching
from pert_lib.tasks.teaching import Teaching
from pert_lib.tasks.word_order.teaching import WordOrderTeaching

TEACHINGS: Mapping[str, type[Teaching]] = {
    "classification": ClassificationTeaching,
    "entities": EntityTeaching,
    "questions": QuestionTeaching,
    "word_order": WordOrderTeaching,
}
