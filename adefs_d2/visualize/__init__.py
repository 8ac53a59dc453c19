"""All drawing, charts and pages. Only `attention`, which runs a model, needs torch."""
