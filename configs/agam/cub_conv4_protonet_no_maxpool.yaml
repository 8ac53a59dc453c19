# Ablation: average pooling alone.
_BASE_: cub_conv4_protonet.yaml
MODEL:
  AGAM: {POOLS: [avg]}
OUTPUT_DIR: output/cub_conv4_protonet_no_maxpool
