# Table 2, +Rotation: tell how a crop was turned.
_BASE_: baseline_R18.yaml
SUPERVISION:
  SOURCES: [rotation]
  CURRICULUM: True
OUTPUT_DIR: output/rotation_R18
