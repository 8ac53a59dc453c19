"""Evaluators of a model's outputs, and the record of few-shot results."""
