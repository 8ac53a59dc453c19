# AM3 with Conv-4, for CUB: each prototype is mixed with an embedding of its attributes.
_BASE_: cub_conv4_protonet_plain.yaml
MODEL:
  ROI_HEADS: {NAME: AM3ROIHeads}
OUTPUT_DIR: output/cub_conv4_am3
