"""The detail layer: the image content that the head model does not represent, in a form that edits can deform."""
