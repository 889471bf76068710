"""Predict bounding boxes, landmarks and segmentation masks from a photo."""
