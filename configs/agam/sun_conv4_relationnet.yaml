# AGAM on a relation network with Conv-4, for SUN.
_BASE_: sun_conv4_protonet.yaml
EPISODES: {HEAD: relation}
OUTPUT_DIR: output/sun_conv4_relationnet
