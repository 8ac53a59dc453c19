# Ablation: max pooling alone.
_BASE_: cub_conv4_protonet.yaml
MODEL:
  AGAM: {POOLS: [max]}
OUTPUT_DIR: output/cub_conv4_protonet_no_avgpool
