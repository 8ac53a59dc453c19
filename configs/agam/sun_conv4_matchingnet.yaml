# AGAM on a matching network with Conv-4, for SUN.
_BASE_: sun_conv4_protonet.yaml
EPISODES: {HEAD: matching}
OUTPUT_DIR: output/sun_conv4_matchingnet
