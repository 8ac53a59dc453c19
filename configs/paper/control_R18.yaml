# Not in the paper: a second stage whose source has no labels, so only the longer training is left.
_BASE_: baseline_R18.yaml
SUPERVISION:
  SOURCES: [box]
  CURRICULUM: True
  BOX: {SHARE: 0.0}
OUTPUT_DIR: output/control_R18
