"""Devices, caches and inference preparation."""
