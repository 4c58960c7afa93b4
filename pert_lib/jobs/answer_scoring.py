"""Scores a predictions.json, from any program, against the gold answers. No model is run."""

from pert_lib import files
from pert_lib.messages import UserError
from pert_lib.tasks.questions import score
from pert_lib.tasks.questions.settings import QuestionSettings
from pert_lib.training.run_folder import results


def run(settings: QuestionSettings) -> dict[str, float]:
    predictions_file, gold_file = (
        settings.predictions_file,
        settings.eval_file or settings.predict_file,
    )
    if not (predictions_file and gold_file) or settings.do_train:
        raise UserError("`predictions_file` takes the gold `predict_file`, and no `do_train`.")
    if folder := settings.output_dir:
        outputs = (files.join(folder, name) for name in (results.RESULTS_FILE, results.SCORES_FILE))
        files.refuse_overwriting(
            outputs, [predictions_file, settings.eval_file, settings.predict_file]
        )
    with files.using_encoding(settings.encoding):
        found = score.score_file(predictions_file, gold_file, settings.scoring_rule)
    scores = {f"eval_{name}": x for name, x in found.items()}
    results.report(scores, folder)
    print(results.as_text(scores), end="")  # In full, since there may be no folder to write to.
    return scores
