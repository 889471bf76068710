"""From a `Face` and an `Edit` to pixels."""
