"""Exit statuses, terminal escaping and error output."""

import sys
import unicodedata

EXIT_SUCCESS = 0
EXIT_JOB_FAILED = 1  # at least one job failed, and the others ran
EXIT_FATAL_ERROR = 2  # invalid arguments, or an error that stops the whole command
EXIT_INTERRUPTED = 130  # 128 + SIGINT


def escape_control_characters(text: str) -> str:
    """Return `text` as one line without control characters, so that a filename cannot inject terminal commands."""
    return "".join(ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs") else char for char in text)


def print_error(message: str) -> None:
    print(escape_control_characters(f"mostgan: {message}"), file=sys.stderr)
