# Ablation: spatial attention before channel attention (SACA).
_BASE_: cub_conv4_protonet.yaml
MODEL:
  AGAM: {ATTENTION: [spatial, channel]}
OUTPUT_DIR: output/cub_conv4_protonet_spatial_first
