# Table 5, +Seg: a prototypical network on the frozen features.
_BASE_: fcn_R18.yaml
FEWSHOT:
  CLASSIFIERS: [protonet]
OUTPUT_DIR: output/protonet_fcn_R18
