"""Programs and files of earlier releases."""
