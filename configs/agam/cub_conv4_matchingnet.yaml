# AGAM on a matching network with Conv-4, for CUB.
_BASE_: cub_conv4_protonet.yaml
EPISODES: {HEAD: matching}
OUTPUT_DIR: output/cub_conv4_matchingnet
