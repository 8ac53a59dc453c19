# Table 2, +Part: predict the parts that the class has.
_BASE_: baseline_R18.yaml
SUPERVISION:
  SOURCES: [parts]
  CURRICULUM: True
OUTPUT_DIR: output/parts_R18
