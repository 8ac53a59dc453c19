# Ablation: no alignment of the channel attention (w/o L_cas).
_BASE_: cub_conv4_protonet.yaml
MODEL:
  AGAM: {CHANNEL_WEIGHT: 0.0}
OUTPUT_DIR: output/cub_conv4_protonet_no_channel_alignment
