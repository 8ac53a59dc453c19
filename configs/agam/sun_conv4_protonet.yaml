# AGAM on a prototypical network with Conv-4, for SUN.
# A SUN class has 20 images, which 5 shots and 15 queries use up.
_BASE_: cub_conv4_protonet.yaml
EPISODES: {QUERIES: 15}
OUTPUT_DIR: output/sun_conv4_protonet
