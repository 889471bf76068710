"""Read and write images, video, glTF and weights."""
