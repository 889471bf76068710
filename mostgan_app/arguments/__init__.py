"""The flags of the `mostgan` command. Nothing here imports torch."""
