# A prototypical network with ResNet-12, for CUB, without AGAM.
_BASE_: cub_resnet12_protonet.yaml
MODEL:
  AGAM: {ENABLED: False}
OUTPUT_DIR: output/cub_resnet12_protonet_plain
