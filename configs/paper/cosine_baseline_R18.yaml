# Figure 4: a cosine classifier, on the base classes as on the novel ones.
_BASE_: baseline_R18.yaml
MODEL:
  ROI_HEADS: {CLASSIFIER: cosine}
FEWSHOT:
  CLASSIFIERS: [cosine]
OUTPUT_DIR: output/cosine_baseline_R18
