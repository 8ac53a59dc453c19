# Table 2, +Hierarchy Classifier: one classifier for each of four WordNet levels.
_BASE_: baseline_R18.yaml
SUPERVISION:
  SOURCES: [hierarchy]
  CURRICULUM: True
OUTPUT_DIR: output/hierarchy_R18
