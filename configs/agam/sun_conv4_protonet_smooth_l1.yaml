# Ablation of the alignment loss: smooth L1 in place of the soft margin.
_BASE_: sun_conv4_protonet.yaml
MODEL:
  AGAM: {ALIGNMENT_LOSS: smooth_l1}
OUTPUT_DIR: output/sun_conv4_protonet_smooth_l1
