# AGAM on a relation network with Conv-4, for CUB.
_BASE_: cub_conv4_protonet.yaml
EPISODES: {HEAD: relation}
OUTPUT_DIR: output/cub_conv4_relationnet
