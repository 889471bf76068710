"""Tests of the commands, the HTTP API and the app."""
