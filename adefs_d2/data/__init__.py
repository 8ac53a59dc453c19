"""Detectron2 registration, mapper and samplers. Crop boxes become `proposals`."""
