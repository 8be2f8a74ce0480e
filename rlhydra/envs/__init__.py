"""Environments: making them, describing their spaces, stepping and rebuilding them."""
