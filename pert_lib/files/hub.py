"""Files from the Hugging Face hub."""

import os
import re

from pert_lib.messages import UserError


def is_name(source: str) -> bool:
    """Whether `source`, which is no path that exists, could be meant as a model's name."""
    owner = os.path.dirname(source.partition("@")[0])
    shaped = re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*(@\w[\w./-]*)?", source)
    return bool(shaped) and not os.path.isdir(owner) and not re.search(r"\.(ckpt|txt|bin)", source)


def cached(name: str, filename: str) -> object:
    """The path of a file that was downloaded, or another true value if it was found absent."""
    import huggingface_hub

    repository, _, revision = name.partition("@")
    return huggingface_hub.try_to_load_from_cache(repository, filename, revision=revision or None)


def _status(error: BaseException | None) -> int:
    """Of the hub's answer, or 0 where there was none."""
    own = getattr(getattr(error, "response", None), "status_code", 0)
    return own or (_status(error.__cause__) if error else 0)


def download(name: str, filename: str) -> str | None:
    """The local path of one of a model's files. None only if the hub has said that it has none."""
    import huggingface_hub
    from huggingface_hub import errors

    repository, _, revision = name.partition("@")
    try:
        return huggingface_hub.hf_hub_download(repository, filename, revision=revision or None)
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.RevisionNotFoundError:
        problem = f"{repository} has no branch, tag or commit {revision} on the Hugging Face hub."
    except errors.GatedRepoError:
        problem = f"{name} is gated. Accept its terms on the hub, and log in with: hf auth login."
    except errors.HFValidationError:
        problem = f"{name} is not a local path, and no name on the Hugging Face hub."
    except Exception as error:  # Its HTTP client's errors have no other class in common.
        if cached(name, filename):  # Its earlier answer.
            return None
        status = _status(error)
        # A mirror answers alike for a file that the model lacks, and for a model that it lacks.
        if status == 404 and filename != "config.json" and download(name, "config.json"):
            return None
        if status in (401, 403, 404):
            problem = f"{name} is not a local path, and the Hugging Face hub has no such model"
            problem += " or revision." if revision else "."
        else:
            problem = (
                f"{name} is not a local path, and the Hugging Face hub is unreachable or failed to "
                f"send its {filename}. Try again."
            )
    raise UserError(f"{problem} You can download a model elsewhere, and pass its local folder.")
