"""Files from the Hugging Face hub."""

import os
import re

from pert_lib.messages import UserError


def is_name(source: str) -> bool:
    """Whether `source` looks like a model name on the hub, such as `owner/model@revision`.

    This does not check whether `source` is an existing local path, which the caller must do.
    """
    owner = os.path.dirname(source.partition("@")[0])
    shaped = re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*(@\w[\w./-]*)?", source)
    return bool(shaped) and not os.path.isdir(owner) and not re.search(r"\.(ckpt|txt|bin)", source)


def cached(name: str, filename: str) -> object:
    """Looks a file up in the local cache of hub downloads.

    Returns the file's path if it was downloaded, another truthy value if the cache records that the
    model has no such file, and None if the cache knows nothing about it.
    """
    import huggingface_hub

    repository, _, revision = name.partition("@")
    return huggingface_hub.try_to_load_from_cache(repository, filename, revision=revision or None)


def _status(error: BaseException | None) -> int:
    """Returns the HTTP status behind `error` or its causes, or 0 if the hub did not respond."""
    own = getattr(getattr(error, "response", None), "status_code", 0)
    return own or (_status(error.__cause__) if error else 0)


def download(name: str, filename: str) -> str | None:
    """Downloads a model's file and returns its path, or None if the hub says it does not exist."""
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
    except Exception as error:  # The HTTP client's errors have no narrower base class.
        if cached(name, filename):  # The cache records that the model has no such file.
            return None
        status = _status(error)
        # A mirror returns the same 404 for a missing file and for a missing model. If config.json
        # can be downloaded, the model exists and only this file is missing.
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
