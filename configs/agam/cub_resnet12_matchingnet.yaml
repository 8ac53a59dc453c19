# AGAM on a matching network with ResNet-12, for CUB.
_BASE_: cub_resnet12_protonet.yaml
EPISODES: {HEAD: matching}
OUTPUT_DIR: output/cub_resnet12_matchingnet
