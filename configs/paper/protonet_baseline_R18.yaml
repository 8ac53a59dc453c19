# Table 5 and Figure 4, baseline: a prototypical network on the frozen features.
_BASE_: baseline_R18.yaml
FEWSHOT:
  CLASSIFIERS: [protonet]
OUTPUT_DIR: output/protonet_baseline_R18
