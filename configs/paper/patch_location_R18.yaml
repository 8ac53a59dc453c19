# Table 2, +Patch Location: tell where a patch lies from the centre.
_BASE_: baseline_R18.yaml
SUPERVISION:
  SOURCES: [patch_location]
  CURRICULUM: True
OUTPUT_DIR: output/patch_location_R18
