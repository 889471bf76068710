"""The ways to anonymize a face. The command line needs them before torch is imported."""

from typing import Literal, get_args

RedactionMode = Literal["cover", "blur"]
AnonymizationMode = Literal["replace", RedactionMode]
ANONYMIZATION_MODES: tuple[str, ...] = get_args(AnonymizationMode)
