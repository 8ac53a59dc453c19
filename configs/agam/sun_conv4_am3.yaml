# AM3 with Conv-4, for SUN: each prototype is mixed with an embedding of its attributes.
_BASE_: sun_conv4_protonet_plain.yaml
MODEL:
  ROI_HEADS: {NAME: AM3ROIHeads}
OUTPUT_DIR: output/sun_conv4_am3
