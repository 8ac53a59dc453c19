# Table 2, +Stuff: label the pixels of stuff classes alone.
_BASE_: baseline_R18.yaml
SUPERVISION:
  SOURCES: [stuff]
  CURRICULUM: True
OUTPUT_DIR: output/stuff_R18
