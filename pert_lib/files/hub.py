"""Files from the Hugging Face hub."""

import os
import re

from pert_lib.messages import UserError


def is_name(source: str) -> bool:
    """Whether `source`, which is no path that exists, could be meant as a model's name."""
    owner = os.path.dirname(source)
    shaped = re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", source)
    return bool(shaped) and not os.path.isdir(owner) and not re.search(r"\.(ckpt|txt|bin)", source)


def _is_outage(error: BaseException | None) -> bool:
    """Whether the hub was reached and failed, which does not show that a file is absent."""
    status = getattr(getattr(error, "response", None), "status_code", 0)
    return status == 429 or status >= 500 or type(error).__name__ == "ReadTimeout"


def download(name: str, filename: str) -> str | None:
    """The local path of one of a model's files, or None if the model has no such file."""
    import huggingface_hub
    from huggingface_hub import errors

    try:
        return huggingface_hub.hf_hub_download(name, filename)
    except errors.RemoteEntryNotFoundError:
        return None
    except (OSError, errors.HFValidationError) as error:
        if _is_outage(error) or _is_outage(error.__cause__):
            raise UserError(
                f"The Hugging Face hub failed to send {filename} of {name}. Try again, or download "
                "the model elsewhere and pass its local folder instead."
            ) from None
        # Offline or through a mirror, a file that the model lacks looks like any other failure.
        if filename != "config.json" and download(name, "config.json"):
            return None
        raise UserError(
            f"{name} is not a local path, and the Hugging Face hub is unreachable or has no such "
            "model. Download the model elsewhere and pass its local folder instead."
        ) from None
