# Pretrained track: the same with DINOv2-B, at about three times the cost.
_BASE_: dinov2_S.yaml
MODEL:
  TIMM: {NAME: vit_base_patch14_reg4_dinov2.lvd142m}
OUTPUT_DIR: output/dinov2_B
