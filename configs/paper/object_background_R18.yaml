# Table 2, +(Object + Background): label the pixels of objects and of stuff.
_BASE_: baseline_R18.yaml
SUPERVISION:
  SOURCES: [object_background]
  CURRICULUM: True
OUTPUT_DIR: output/object_background_R18
