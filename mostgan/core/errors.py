"""The library's exception classes. Each message is one line, suitable for display to a user."""


class MostGanError(Exception):
    """Base class of every expected failure."""


class PhotoError(MostGanError):
    """A photo cannot be read or written, or is too large."""


class NoFaceError(MostGanError):
    """A photo has no face, or none with the requested index."""


class EditError(MostGanError, ValueError):
    """An edit has an unknown name or a value out of range."""


class WeightsError(MostGanError):
    """A network's weights are missing, damaged or of a newer format."""
