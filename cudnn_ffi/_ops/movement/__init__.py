"""Transforms and sampling."""
