# Ablation of the alignment loss: mean squared error in place of the soft margin.
_BASE_: cub_conv4_protonet.yaml
MODEL:
  AGAM: {ALIGNMENT_LOSS: mse}
OUTPUT_DIR: output/cub_conv4_protonet_mse
