# Table 2, +Stuff: label the pixels of stuff classes alone.
_BASE_: baseline_R18.yaml
SUPERVISION:
  SOURCES: [stuff]
  CURRICULUM: True
  STUFF: {MAX_STUFF_CLASSES: 1000}  # all of them, as in the authors' code
OUTPUT_DIR: output/stuff_R18
