# Ablation: channel attention alone (w/o SA).
_BASE_: cub_conv4_protonet.yaml
MODEL:
  AGAM: {ATTENTION: [channel]}
OUTPUT_DIR: output/cub_conv4_protonet_no_spatial_attention
