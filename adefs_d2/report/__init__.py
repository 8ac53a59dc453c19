"""Reruns the papers' tables, and shows results and data as pages and pictures."""
