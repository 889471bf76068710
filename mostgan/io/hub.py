"""Download from and upload to the Hugging Face Hub, and explain its errors."""

from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any

from mostgan.core.errors import MostGanError

_SPACE_PAYMENT_ADVICE = (
    "the account's plan does not cover this hardware. A Space on cpu-basic needs a PRO, Team or Enterprise "
    "subscription: subscribe, try --hardware zero-a10g, or run `mostgan serve` on your own machine"
)


def download_snapshot(repository: str, revision: str | None, patterns: list[str]) -> Path:
    """Return the cached directory of the files in `repository` that match `patterns`."""
    import huggingface_hub as hub

    try:
        return Path(hub.snapshot_download(repository, revision=revision, allow_patterns=patterns))
    except Exception as error:  # the Hub client raises Hub, HTTP and OS errors
        raise MostGanError(_describe_download_error(error)) from error


def _describe_download_error(error: Exception) -> str:
    from huggingface_hub import errors

    # In order: a gated repository's error is a subclass of a missing one's.
    reasons = {
        errors.GatedRepoError: "it is gated: request access on its page, and log in with `hf auth login`",
        errors.RepositoryNotFoundError: "it has no such model, or needs a login",
        errors.RevisionNotFoundError: "the model has no such revision",
        errors.DisabledRepoError: "the model has been disabled",
    }
    for error_class, reason in reasons.items():
        if isinstance(error, error_class) or isinstance(error.__cause__, error_class):
            return reason
    if isinstance(error, errors.LocalEntryNotFoundError):
        return "it could not be reached"
    return _format_error(error)


def upload_files(
    repository: str, files: Mapping[str, bytes], public: bool, repo_type: str = "model", **settings: Any
) -> str:
    """Commit `files` to `repository` and return its full ID. `public` and `settings` apply only if it is new."""
    import huggingface_hub as hub

    api = hub.HfApi()
    try:
        url = api.create_repo(repository, private=not public, repo_type=repo_type, exist_ok=True, **settings)
        repo_id = url.repo_id
        operations = [hub.CommitOperationAdd(path, content) for path, content in files.items()]
        api.create_commit(repo_id, operations, repo_type=repo_type, commit_message="Upload MOST-GAN")
    except Exception as error:  # the Hub client raises Hub, HTTP and OS errors
        raise MostGanError(f"nothing was published: {_describe_upload_error(error, repo_type)}") from None
    return repo_id


def _describe_upload_error(error: Exception, repo_type: str) -> str:
    from huggingface_hub.errors import HfHubHTTPError

    if isinstance(error, HfHubHTTPError):
        if error.response.status_code == HTTPStatus.PAYMENT_REQUIRED and repo_type == "space":
            return f"{_SPACE_PAYMENT_ADVICE}. The Hub says: {error.server_message or _format_error(error)}"
        if error.response.status_code == HTTPStatus.UNAUTHORIZED:
            return "the Hub did not accept a token: log in with `hf auth login`"
    return _format_error(error)


def _format_error(error: Exception) -> str:
    return " ".join(str(error).split())
