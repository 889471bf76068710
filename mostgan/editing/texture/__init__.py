"""Change the albedo, detail and hair color in the photo, before geometry edits."""
