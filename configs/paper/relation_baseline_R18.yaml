# Figure 4: a relation network on the frozen features.
_BASE_: baseline_R18.yaml
FEWSHOT:
  CLASSIFIERS: [relation]
OUTPUT_DIR: output/relation_baseline_R18
