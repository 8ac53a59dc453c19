# Table 2, +(Object + Background): label the pixels of objects and of stuff.
_BASE_: baseline_R18.yaml
SUPERVISION:
  SOURCES: [object_background]
  CURRICULUM: True
  OBJECT_BACKGROUND: {MAX_STUFF_CLASSES: 1000}  # all of them, as in the authors' code
OUTPUT_DIR: output/object_background_R18
