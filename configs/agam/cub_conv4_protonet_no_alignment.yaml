# Ablation: neither alignment loss.
_BASE_: cub_conv4_protonet.yaml
MODEL:
  AGAM: {CHANNEL_WEIGHT: 0.0, SPATIAL_WEIGHT: 0.0}
OUTPUT_DIR: output/cub_conv4_protonet_no_alignment
