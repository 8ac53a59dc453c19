# Table 2, +Scene: classify the whole image's scene.
_BASE_: baseline_R18.yaml
SUPERVISION:
  SOURCES: [scene]
  CURRICULUM: True
OUTPUT_DIR: output/scene_R18
