# AGAM on a prototypical network with ResNet-12, for CUB.
_BASE_: cub_conv4_protonet.yaml
MODEL:
  BACKBONE: {NAME: ResNet12, INIT: fan_out}
  PIXEL_MEAN: [120.40, 115.59, 104.54]
  PIXEL_STD: [70.68, 68.28, 72.55]
OUTPUT_DIR: output/cub_resnet12_protonet
