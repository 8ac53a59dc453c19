# Pretrained track, using the novel classes' names: SigLIP 2 sees each window too, and its likeness
# to each name is a prior. Training is that of dinov2_S.yaml, whose checkpoints also serve.
_BASE_: dinov2_S.yaml
MODEL:
  ENCODERS: [google/siglip2-base-patch16-224]
FEWSHOT:
  CLASSIFIERS: [names_ridge, joint_ridge, ridge, zero_shot]
OUTPUT_DIR: output/dinov2_S_names
