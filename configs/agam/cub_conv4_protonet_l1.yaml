# Ablation of the alignment loss: L1 in place of the soft margin.
_BASE_: cub_conv4_protonet.yaml
MODEL:
  AGAM: {ALIGNMENT_LOSS: l1}
OUTPUT_DIR: output/cub_conv4_protonet_l1
