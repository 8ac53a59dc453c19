"""Feature extraction, classifiers, protocols, metrics and the fine-tuning hook."""
