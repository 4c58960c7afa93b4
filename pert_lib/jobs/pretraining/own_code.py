"""Loads and checks a user's own objective and permutation rule, and notes them in the run."""

import inspect
from collections.abc import Mapping
from typing import Any

from keras import ops

import modeling
from objectives import PerLM, PretrainingObjective
from pert_lib import objective_kinds, user_code
from pert_lib.checkpoints.loading import START_OVER
from pert_lib.data.examples import permuter
from pert_lib.messages import UserError, listing
from pert_lib.settings.pretraining import PretrainingSettings

_NAMES = ("objective_class", "permutation_rule")


def check(settings: PretrainingSettings, saved: Mapping[str, Any], is_resumed: bool) -> None:
    """Refuses code that cannot be loaded, and a command that omits code which the saved run used.

    A file that a saved run names is never loaded automatically, since the model may be untrusted.
    """
    if omitted := [name for name in _NAMES if saved.get(name) and not settings.is_given(name)]:
        flags = " ".join(f"`{name}={saved[name]}`" for name in omitted)
        other = "" if is_resumed else f" To score it without, pass an empty `{omitted[0]}=`."
        raise UserError(f"This model was trained with {flags}. Pass that again.{other}")
    if settings.objective_class:
        user_code.load(settings.objective_class, "objective_class")
    if settings.permutation_rule:
        permuter.load_rule(settings.permutation_rule)
    if not is_resumed:
        return

    now, began = to_save(settings), f"{settings.output_dir} holds a run that began with another"
    if saved.get("permutation_rule_digest") != now.get("permutation_rule_digest"):
        raise UserError(f"{began} `permutation_rule`, or the rule's file has changed. {START_OVER}")
    # An edit of the class only gets a warning, since a slip in a metric should not cost a run.
    if len({x.get("objective_class", "").rpartition(":")[2] for x in (saved, now)}) > 1:
        raise UserError(f"{began} `objective_class`. {START_OVER}")


def to_save(settings: PretrainingSettings) -> dict[str, str]:
    saved: dict[str, str] = {}
    for name in _NAMES:
        if reference := getattr(settings, name):
            saved |= {name: reference, f"{name}_digest": user_code.digest(reference)}
    return saved


def objective_class(
    settings: PretrainingSettings, usual: type[PretrainingObjective]
) -> type[PretrainingObjective]:
    if not settings.objective_class:
        return usual
    own = user_code.load(settings.objective_class, "objective_class")
    if not (inspect.isclass(own) and issubclass(own, usual)):
        raise UserError(
            f"`objective_class={settings.objective_class}` must be a subclass of "
            f"objectives.{usual.__name__}, since the records are for {settings.objective}."
        )
    return own


def check_model(model: PretrainingObjective, batch: Mapping[str, Any], reference: str) -> None:
    """Runs a user's objective on one `batch`, to catch unsaveable weights and faulty metrics."""
    built = len(model.weights)
    batch, losses = (
        {name: ops.convert_to_tensor(x) for name, x in batch.items()},
        model.losses_at(0),
    )
    if isinstance(model, PerLM):  # As in evaluation, whose batches lack the masked tokens.
        batch = {name: x for name, x in batch.items() if name not in objective_kinds.MASKED_TARGETS}
        losses = tuple(name for name in losses if name != "masked_lm_loss")
    values = model.metric_values(batch, None, losses)
    weights, subject = model.metric_weights(batch), f"`objective_class={reference}`"
    scopes = ("bert/", *objective_kinds.SCOPES, objective_kinds.EXTRA_SCOPE)
    names = modeling.named_variables(model)
    if not len(names) == len(model.weights) == built or not all(
        x.startswith(scopes) for x in names
    ):
        raise UserError(
            f"{subject} has weights that no checkpoint could hold. Make each new layer in "
            "__init__, with self.extra_head and a name of its own."
        )
    if len(set(model.metric_names)) < len(model.metric_names) or "loss" in model.metric_names:
        raise UserError(f"{subject}: each extra loss and metric needs a name that is not taken.")
    if undeclared := values.keys() - set(model.metric_names):
        raise UserError(
            f"{subject} computes {listing(undeclared)}. List it in extra_losses or extra_metrics."
        )
    for name in model.extra_names:
        if name not in values or name not in weights:
            raise UserError(f"{subject}: extra_values and extra_weights must both give {name}.")
        if tuple(values[name].shape) != tuple(weights[name].shape):
            raise UserError(
                f"{subject}: {name} has the shape {tuple(values[name].shape)}, but its weights "
                f"{tuple(weights[name].shape)}. Return its values without taking their mean, or "
                "give weights of its own shape in extra_weights."
            )
