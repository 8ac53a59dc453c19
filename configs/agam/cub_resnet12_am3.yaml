# AM3 with ResNet-12, for CUB.
_BASE_: cub_resnet12_protonet_plain.yaml
MODEL:
  ROI_HEADS: {NAME: AM3ROIHeads}
OUTPUT_DIR: output/cub_resnet12_am3
