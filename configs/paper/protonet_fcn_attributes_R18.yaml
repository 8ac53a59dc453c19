# Table 5, +Seg+Attr: a prototypical network on the frozen features.
_BASE_: fcn_attributes_R18.yaml
FEWSHOT:
  CLASSIFIERS: [protonet]
OUTPUT_DIR: output/protonet_fcn_attributes_R18
