# Table 2, +Attribute: predict the class's attributes.
_BASE_: baseline_R18.yaml
SUPERVISION:
  SOURCES: [attributes]
  CURRICULUM: True
OUTPUT_DIR: output/attributes_R18
