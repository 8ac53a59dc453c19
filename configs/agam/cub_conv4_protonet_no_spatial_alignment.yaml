# Ablation: no alignment of the spatial attention (w/o L_sas).
_BASE_: cub_conv4_protonet.yaml
MODEL:
  AGAM: {SPATIAL_WEIGHT: 0.0}
OUTPUT_DIR: output/cub_conv4_protonet_no_spatial_alignment
