# A prototypical network with Conv-4, for SUN, without AGAM.
_BASE_: sun_conv4_protonet.yaml
MODEL:
  AGAM: {ENABLED: False}
OUTPUT_DIR: output/sun_conv4_protonet_plain
