# Table 2, +Scene: classify the whole image's scene.
_BASE_: baseline_R18.yaml
SUPERVISION:
  SOURCES: [scene]
  CURRICULUM: True
  SCENE: {GRID: 3}  # as in the authors' code
OUTPUT_DIR: output/scene_R18
