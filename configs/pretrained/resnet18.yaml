# Pretrained track: a frozen ImageNet ResNet-18 at stride 16, with mask pooling.
_BASE_: dinov2_S.yaml
MODEL:
  TIMM: {NAME: resnet18.a1_in1k, STRIDE: 16}
OUTPUT_DIR: output/resnet18
