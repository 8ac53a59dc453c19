# AGAM on a prototypical network with ResNet-12, for CUB.
_BASE_: cub_conv4_protonet.yaml
MODEL:
  BACKBONE: {NAME: ResNet12}
OUTPUT_DIR: output/cub_resnet12_protonet
