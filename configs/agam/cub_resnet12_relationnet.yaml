# AGAM on a relation network with ResNet-12, for CUB.
_BASE_: cub_resnet12_protonet.yaml
EPISODES: {HEAD: relation}
OUTPUT_DIR: output/cub_resnet12_relationnet
