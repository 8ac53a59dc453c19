# Ablation: spatial attention alone (w/o CA).
_BASE_: cub_conv4_protonet.yaml
MODEL:
  AGAM: {ATTENTION: [spatial]}
OUTPUT_DIR: output/cub_conv4_protonet_no_channel_attention
