# Table 2, +Hierarchy Embedding: map the feature from one WordNet level to the next.
_BASE_: baseline_R18.yaml
SUPERVISION:
  SOURCES: [hierarchy_embedding]
  CURRICULUM: True
OUTPUT_DIR: output/hierarchy_embedding_R18
