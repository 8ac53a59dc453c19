# The tables that `adefs reproduce` fills and `adefs report` shows, with their authors' figures.
#
# columns    base_val, or METRIC@SHOTS on novel-test
# paper      one figure for each column; ~ where none was published or it could not be read
# reference  this row, like the first, is the one that the rows below it are compared with
# control    the rows that share this row's reference are also compared with it
# quoted     other papers' figures that the table repeats; `uses` says what they take beside images
# Sources: Pang et al., arXiv 1911.12911; the slides of Huang et al., AAAI 2021 (AGAM).

table1:
  title: "Table 1: joint against curriculum training"
  note: MTL trains all losses at once, in one stage. CL adds one source with each further stage.
  columns: [top1@5, top5@5]
  rows:
    - {label: Baseline, config: paper/baseline_R18, paper: [23.65, 44.38]}
    - {label: "+Seg, MTL", config: paper/joint_fcn_R18, paper: [24.98, 45.41]}
    - {label: "+Seg, CL", config: paper/fcn_R18, paper: [26.57, 48.18]}
    - {label: "+Seg+Attr, MTL", config: paper/joint_fcn_attributes_R18, paper: [26.14, 47.91]}
    - {label: "+Seg+Attr, CL", config: paper/fcn_attributes_R18, paper: [27.51, 49.33]}

table2:
  title: "Table 2: each source of supervision"
  note: >-
    Each source trains a second stage after the baseline's. The control, which the paper lacks,
    trains that stage with no new labels: a source helps only as far as it beats the control.
  columns: &all_columns [base_val, top1@1, top5@1, top1@5, top5@5]
  rows:
    - {label: Baseline, config: paper/baseline_R18, paper: [44.13, 7.53, 16.89, 23.65, 44.38]}
    - {label: "Control: no new labels", control: true, config: paper/control_R18}
    - {group: Semantic, label: +Attribute, config: paper/attributes_R18, paper: [45.38, 8.09, 17.53, 26.21, 47.54]}
    - {label: +Hierarchy embedding, config: paper/hierarchy_embedding_R18, paper: [44.57, 8.01, 17.87, 25.67, 46.85]}
    - {label: +Hierarchy classifier, config: paper/hierarchy_R18, paper: [46.43, 8.36, 18.50, 26.12, 47.11]}
    - {label: +Scene, config: paper/scene_R18, paper: [45.03, 7.90, 18.61, 26.37, 47.28]}
    - {label: +Part, config: paper/parts_R18, paper: [45.68, 7.92, 17.76, 25.94, 47.12]}
    - {group: Localisation, label: +Bounding box, config: paper/box_R18, paper: [45.97, 7.67, 17.69, 26.19, 47.32]}
    - {label: +Segmentation region, config: paper/mask_R18, paper: [45.68, 8.21, 17.88, 25.50, 47.38]}
    - {label: +Segmentation FCN, config: paper/fcn_R18, paper: [45.82, 8.37, 18.06, 26.57, 48.18]}
    - {label: +Stuff, config: paper/stuff_R18, paper: [43.86, 7.11, 15.57, 22.18, 42.57]}
    - {label: +Object and background, config: paper/object_background_R18, paper: [46.03, 7.62, 17.45, 26.92, 48.47]}
    - {group: Self-supervised, label: +Rotation, config: paper/rotation_R18, paper: [44.31, 6.69, 15.69, 24.12, 44.96]}
    - {label: +Patch location, config: paper/patch_location_R18, paper: [44.43, 7.81, 17.17, 25.04, 45.45]}

table3:
  title: "Table 3: sources combined"
  note: &longer Each source adds a stage, so these rows also train longer than the baseline.
  columns: *all_columns
  rows:
    - {label: Baseline, config: paper/baseline_R18, paper: [44.13, 7.53, 16.89, 23.65, 44.38]}
    - {label: +Seg+Attr, config: paper/fcn_attributes_R18, paper: [46.07, 8.41, 18.56, 27.51, 49.33]}
    - {label: +Seg+Hie, config: paper/fcn_hierarchy_R18, paper: [47.31, 8.89, 19.18, 27.57, 49.23]}
    - {label: +Seg+Bbox, config: paper/fcn_box_R18, paper: [47.42, 8.49, 17.59, 27.53, 49.06]}
    - {label: +Seg+Hie+Attr, config: paper/fcn_hierarchy_attributes_R18, paper: [46.64, 8.52, 19.02, 26.95, 49.32]}
    - {label: +Seg+Attr+Hie, config: paper/fcn_attributes_hierarchy_R18, paper: [47.27, 9.21, 19.52, 27.73, 49.91]}

table4:
  title: "Table 4: base and novel classes together"
  note: *longer
  protocol: all_classes
  columns: [top1@5, top5@5]
  rows:
    - {label: Baseline, config: paper/all_classes_baseline_R18, paper: [18.07, 37.23]}
    - {label: +Seg, config: paper/all_classes_fcn_R18, paper: [19.91, 39.58]}
    - {label: +Seg+Attr, config: paper/all_classes_fcn_attributes_R18, paper: [20.52, 41.48]}
    - {label: +Seg+Attr+Hie, config: paper/all_classes_fcn_attributes_hierarchy_R18, paper: [21.33, 42.26]}

table5:
  title: "Table 5: prototypical networks"
  note: *longer
  columns: [top1@5, top5@5]
  rows:
    - {label: Baseline, config: paper/protonet_baseline_R18, classifier: protonet, paper: [23.33, 42.98]}
    - {label: +Seg, config: paper/protonet_fcn_R18, classifier: protonet, paper: [24.17, 44.98]}
    - {label: +Seg+Attr, config: paper/protonet_fcn_attributes_R18, classifier: protonet, paper: [25.22, 45.86]}
    - {label: +Seg+Attr+Hie, config: paper/protonet_fcn_attributes_hierarchy_R18, classifier: protonet, paper: [26.24, 46.23]}

table6:
  title: "Table 6: network depth"
  note: *longer
  columns: *all_columns
  rows:
    - {group: ResNet-10, label: Baseline, config: paper/baseline_R10, paper: [42.29, 7.22, 15.73, 25.02, 43.74]}
    - {label: +Attr, config: paper/attributes_R10, paper: [42.78, 7.81, 16.74, 25.79, 44.69]}
    - {label: +Seg, config: paper/fcn_R10, paper: [43.96, 7.69, 16.57, 25.82, 45.28]}
    - {label: +Seg+Attr, config: paper/fcn_attributes_R10, paper: [44.19, 7.98, 17.53, 26.27, 45.68]}
    - {label: +Seg+Attr+Hie, config: paper/fcn_attributes_hierarchy_R10, paper: [44.25, 8.11, 18.02, 26.75, 46.35]}
    - {group: ResNet-34, label: Baseline, reference: true, config: paper/baseline_R34, paper: [45.07, 7.62, 16.77, 23.54, 43.54]}
    - {label: +Attr, config: paper/attributes_R34, paper: [46.47, 7.85, 17.29, 25.48, 46.49]}
    - {label: +Seg, config: paper/fcn_R34, paper: [46.58, 7.73, 17.14, 26.61, 47.94]}
    - {label: +Seg+Attr, config: paper/fcn_attributes_R34, paper: [47.18, 8.23, 18.25, 27.04, 48.16]}
    - {label: +Seg+Attr+Hie, config: paper/fcn_attributes_hierarchy_R34, paper: [48.25, 8.76, 19.14, 27.85, 49.26]}

figure4:
  title: "Figure 4: few-shot methods"
  note: The paper only draws this figure. Its numbers here are from Tables 2 and 5.
  chart: bars
  columns: [top1@5, top5@5]
  rows:
    - {label: Linear, config: paper/baseline_R18, paper: [23.65, 44.38]}
    - {label: Cosine, config: paper/cosine_baseline_R18, classifier: cosine}
    - {label: Prototypical network, config: paper/protonet_baseline_R18, classifier: protonet, paper: [23.33, 42.98]}
    - {label: Relation network, config: paper/relation_baseline_R18, classifier: relation}

figure6:
  title: "Figure 6: accuracy against the share of labels"
  note: >-
    Every row trains two stages, also the one without labels. The paper only draws this figure; its
    numbers at 100% are from Table 2.
  chart: shares
  columns: [top1@5, top5@5]
  rows:
    - {label: No labels, share: 0, config: paper/control_R18}
    - {group: Attributes, label: 20%, share: 20, config: paper/attributes_R18, settings: {SUPERVISION.ATTRIBUTES.SHARE: 0.2}}
    - {label: 40%, share: 40, config: paper/attributes_R18, settings: {SUPERVISION.ATTRIBUTES.SHARE: 0.4}}
    - {label: 60%, share: 60, config: paper/attributes_R18, settings: {SUPERVISION.ATTRIBUTES.SHARE: 0.6}}
    - {label: 80%, share: 80, config: paper/attributes_R18, settings: {SUPERVISION.ATTRIBUTES.SHARE: 0.8}}
    - {label: 100%, share: 100, config: paper/attributes_R18, paper: [26.21, 47.54]}
    - {group: Segmentation, label: 20%, share: 20, config: paper/fcn_R18, settings: {SUPERVISION.FCN.SHARE: 0.2}}
    - {label: 40%, share: 40, config: paper/fcn_R18, settings: {SUPERVISION.FCN.SHARE: 0.4}}
    - {label: 60%, share: 60, config: paper/fcn_R18, settings: {SUPERVISION.FCN.SHARE: 0.6}}
    - {label: 80%, share: 80, config: paper/fcn_R18, settings: {SUPERVISION.FCN.SHARE: 0.8}}
    - {label: 100%, share: 100, config: paper/fcn_R18, paper: [26.57, 48.18]}

cub_conv4:
  title: "AGAM on CUB with Conv-4"
  note: &control Attention without attributes is a control that the slides lack.
  dataset: cub
  protocol: episodes
  columns: [top1@1, top1@5]
  rows:
    - {group: Matching network, label: Plain, config: agam/cub_conv4_matchingnet_plain, classifier: matching, paper: [62.82, 73.22], paper_ci95: [0.36, 0.23]}
    - {label: Attention without attributes, control: true, config: agam/cub_conv4_matchingnet_no_attributes, classifier: matching}
    - {label: AGAM, config: agam/cub_conv4_matchingnet, classifier: matching, paper: [71.58, 75.46], paper_ci95: [0.30, 0.28]}
    - {group: Prototypical network, label: Plain, reference: true, config: agam/cub_conv4_protonet_plain, classifier: prototypical, paper: [53.01, 71.91], paper_ci95: [0.34, 0.22]}
    - {label: Attention without attributes, control: true, config: agam/cub_conv4_protonet_no_attributes, classifier: prototypical}
    - {label: AGAM, config: agam/cub_conv4_protonet, classifier: prototypical, paper: [75.87, 81.66], paper_ci95: [0.29, 0.25]}
    - {group: Relation network, label: Plain, reference: true, config: agam/cub_conv4_relationnet_plain, classifier: relation, paper: [58.62, 78.98], paper_ci95: [0.37, 0.24]}
    - {label: Attention without attributes, control: true, config: agam/cub_conv4_relationnet_no_attributes, classifier: relation}
    - {label: AGAM, config: agam/cub_conv4_relationnet, classifier: relation, paper: [66.98, 80.33], paper_ci95: [0.31, 0.40]}

cub_resnet12:
  title: "AGAM on CUB with ResNet-12"
  note: *control
  dataset: cub
  protocol: episodes
  columns: [top1@1, top1@5]
  rows:
    - {group: Matching network, label: Plain, config: agam/cub_resnet12_matchingnet_plain, classifier: matching, paper: [60.96, 77.31], paper_ci95: [0.35, 0.25]}
    - {label: Attention without attributes, control: true, config: agam/cub_resnet12_matchingnet_no_attributes, classifier: matching}
    - {label: AGAM, config: agam/cub_resnet12_matchingnet, classifier: matching}
    - {group: Prototypical network, label: Plain, reference: true, config: agam/cub_resnet12_protonet_plain, classifier: prototypical, paper: [68.8, 76.4]}
    - {label: Attention without attributes, control: true, config: agam/cub_resnet12_protonet_no_attributes, classifier: prototypical}
    - {label: AGAM, config: agam/cub_resnet12_protonet, classifier: prototypical, paper: [79.58, 87.17], paper_ci95: [0.25, 0.23]}
    - {group: Relation network, label: Plain, reference: true, config: agam/cub_resnet12_relationnet_plain, classifier: relation, paper: [60.21, 80.18], paper_ci95: [0.35, 0.25]}
    - {label: Attention without attributes, control: true, config: agam/cub_resnet12_relationnet_no_attributes, classifier: relation}
    - {label: AGAM, config: agam/cub_resnet12_relationnet, classifier: relation}

sun_conv4:
  title: "AGAM on SUN with Conv-4"
  note: *control
  dataset: sun
  protocol: episodes
  columns: [top1@1, top1@5]
  rows:
    - {group: Matching network, label: Plain, config: agam/sun_conv4_matchingnet_plain, classifier: matching, paper: [55.72, 76.59], paper_ci95: [0.40, 0.21]}
    - {label: Attention without attributes, control: true, config: agam/sun_conv4_matchingnet_no_attributes, classifier: matching}
    - {label: AGAM, config: agam/sun_conv4_matchingnet, classifier: matching, paper: [64.95, 79.06], paper_ci95: [0.35, 0.19]}
    - {group: Prototypical network, label: Plain, reference: true, config: agam/sun_conv4_protonet_plain, classifier: prototypical, paper: [57.76, 79.27], paper_ci95: [0.29, 0.19]}
    - {label: Attention without attributes, control: true, config: agam/sun_conv4_protonet_no_attributes, classifier: prototypical}
    - {label: AGAM, config: agam/sun_conv4_protonet, classifier: prototypical, paper: [65.15, 80.08], paper_ci95: [0.31, 0.21]}
    - {group: Relation network, label: Plain, reference: true, config: agam/sun_conv4_relationnet_plain, classifier: relation, paper: [49.58, 76.21], paper_ci95: [0.35, 0.19]}
    - {label: Attention without attributes, control: true, config: agam/sun_conv4_relationnet_no_attributes, classifier: relation}
    - {label: AGAM, config: agam/sun_conv4_relationnet, classifier: relation, paper: [59.05, 77.52], paper_ci95: [0.32, 0.18]}

cub_rivals:
  title: "AGAM and its rivals, on CUB"
  note: &quoted >-
    Attention without attributes is a control that the slides lack. The slides quote the rows marked
    as published from other papers, and adefs does not run them.
  dataset: cub
  protocol: episodes
  columns: [top1@1, top1@5]
  rows:
    - {group: Conv-4, label: Prototypical network, config: agam/cub_conv4_protonet_plain, classifier: prototypical, paper: [53.01, 71.91], paper_ci95: [0.34, 0.22]}
    - {label: Attention without attributes, control: true, config: agam/cub_conv4_protonet_no_attributes, classifier: prototypical}
    - {label: AM3, config: agam/cub_conv4_am3, classifier: prototypical, paper: [73.78, 81.39], paper_ci95: [0.28, 0.26]}
    - {label: AGAM, config: agam/cub_conv4_protonet, classifier: prototypical, paper: [75.87, 81.66], paper_ci95: [0.29, 0.25]}
    - {group: ResNet-12, label: Prototypical network, reference: true, config: agam/cub_resnet12_protonet_plain, classifier: prototypical, paper: [68.8, 76.4]}
    - {label: Attention without attributes, control: true, config: agam/cub_resnet12_protonet_no_attributes, classifier: prototypical}
    - {label: AM3, config: agam/cub_resnet12_am3, classifier: prototypical, paper: [73.6, 79.9]}
    - {label: AGAM, config: agam/cub_resnet12_protonet, classifier: prototypical, paper: [79.58, 87.17], paper_ci95: [0.25, 0.23]}
  quoted:
    - {label: "MatchingNet, Conv-4", paper: [61.16, 72.86], paper_ci95: [0.89, 0.70]}
    - {label: "ProtoNet, Conv-4", paper: [51.31, 70.77], paper_ci95: [0.91, 0.69]}
    - {label: "RelationNet, Conv-4", paper: [62.45, 76.11], paper_ci95: [0.98, 0.69]}
    - {label: "MACO, Conv-4", paper: [60.76, 74.96]}
    - {label: "MAML, Conv-4", paper: [55.92, 72.09], paper_ci95: [0.95, 0.76]}
    - {label: "Baseline, Conv-4", paper: [47.12, 64.16], paper_ci95: [0.74, 0.71]}
    - {label: "Baseline++, Conv-4", paper: [60.53, 79.34], paper_ci95: [0.83, 0.61]}
    - {label: "Comp., ResNet-10", paper: [53.6, 74.6], uses: attributes}
    - {label: "TADAM, ResNet-12", paper: [69.2, 78.6]}
    - {label: "FEAT, ResNet-12", paper: [68.87, 82.90], paper_ci95: [0.22, 0.15]}
    - {label: "MAML, ResNet-18", paper: [69.96, 82.70], paper_ci95: [1.01, 0.65]}
    - {label: "Baseline, ResNet-18", paper: [65.51, 82.85], paper_ci95: [0.87, 0.55]}
    - {label: "Baseline++, ResNet-18", paper: [67.02, 83.58], paper_ci95: [0.90, 0.54]}
    - {label: "Delta-encoder, ResNet-18", paper: [69.8, 82.6]}
    - {label: "Dist. ensemble, ResNet-18", paper: [~, 83.5]}
    - {label: "SimpleShot, ResNet-18", paper: [70.28, 86.37]}
    - {label: "Multiple-Semantics, DenseNet-121", paper: [76.1, 82.9], uses: "attributes, label embeddings and descriptions"}
    - {label: "Dual TriNet, ResNet-18", paper: [69.61, 84.10], paper_ci95: [0.46, 0.35], uses: attributes and label embeddings}

sun_rivals:
  title: "AGAM and its rivals, on SUN"
  note: *quoted
  dataset: sun
  protocol: episodes
  columns: [top1@1, top1@5]
  rows:
    - {group: Conv-4, label: Prototypical network, config: agam/sun_conv4_protonet_plain, classifier: prototypical, paper: [57.76, 79.27], paper_ci95: [0.29, 0.19]}
    - {label: Attention without attributes, control: true, config: agam/sun_conv4_protonet_no_attributes, classifier: prototypical}
    - {label: AM3, config: agam/sun_conv4_am3, classifier: prototypical, paper: [62.79, 79.69], paper_ci95: [0.32, 0.23]}
    - {label: AGAM, config: agam/sun_conv4_protonet, classifier: prototypical, paper: [65.15, 80.08], paper_ci95: [0.31, 0.21]}
  quoted:
    - {label: "Comp., ResNet-10", paper: [45.9, 67.1], uses: attributes}

cub_losses:
  title: "AGAM's alignment loss, on CUB"
  note: *control
  dataset: cub
  protocol: episodes
  columns: [top1@1, top1@5]
  rows:
    - {label: Soft margin, config: agam/cub_conv4_protonet, classifier: prototypical, paper: [75.87, 81.66], paper_ci95: [0.29, 0.25]}
    - {label: L1, config: agam/cub_conv4_protonet_l1, classifier: prototypical, paper: [66.95, 78.40], paper_ci95: [0.30, 0.25]}
    - {label: MSE, config: agam/cub_conv4_protonet_mse, classifier: prototypical, paper: [69.83, 77.35], paper_ci95: [0.30, 0.22]}
    - {label: Smooth L1, config: agam/cub_conv4_protonet_smooth_l1, classifier: prototypical, paper: [72.42, 75.72], paper_ci95: [0.30, 0.31]}
    - {label: Attention without attributes, control: true, config: agam/cub_conv4_protonet_no_attributes, classifier: prototypical}

sun_losses:
  title: "AGAM's alignment loss, on SUN"
  note: *control
  dataset: sun
  protocol: episodes
  columns: [top1@1, top1@5]
  rows:
    - {label: Soft margin, config: agam/sun_conv4_protonet, classifier: prototypical, paper: [65.15, 80.08], paper_ci95: [0.31, 0.21]}
    - {label: L1, config: agam/sun_conv4_protonet_l1, classifier: prototypical, paper: [60.56, 76.14], paper_ci95: [0.33, 0.26]}
    - {label: MSE, config: agam/sun_conv4_protonet_mse, classifier: prototypical, paper: [~, 78.35], paper_ci95: [~, 0.26]}
    - {label: Smooth L1, config: agam/sun_conv4_protonet_smooth_l1, classifier: prototypical, paper: [~, 78.42], paper_ci95: [~, 0.23]}
    - {label: Attention without attributes, control: true, config: agam/sun_conv4_protonet_no_attributes, classifier: prototypical}

cub_ablations:
  title: "AGAM's parts, on CUB"
  note: *control
  dataset: cub
  protocol: episodes
  columns: [top1@1, top1@5]
  rows:
    - {label: AGAM, config: agam/cub_conv4_protonet, classifier: prototypical, paper: [75.87, 81.66], paper_ci95: [0.29, 0.25]}
    - {label: Spatial attention first, config: agam/cub_conv4_protonet_spatial_first, classifier: prototypical, paper: [74.22, 79.72], paper_ci95: [0.27, 0.26]}
    - {label: No average pool, config: agam/cub_conv4_protonet_no_avgpool, classifier: prototypical, paper: [66.27, 76.58], paper_ci95: [0.29, 0.25]}
    - {label: No max pool, config: agam/cub_conv4_protonet_no_maxpool, classifier: prototypical, paper: [67.60, 77.09], paper_ci95: [0.29, 0.22]}
    - {label: No channel attention, config: agam/cub_conv4_protonet_no_channel_attention, classifier: prototypical, paper: [54.91, 80.52], paper_ci95: [0.36, 0.24]}
    - {label: No spatial attention, config: agam/cub_conv4_protonet_no_spatial_attention, classifier: prototypical, paper: [69.66, 76.24], paper_ci95: [0.31, 0.27]}
    - {label: No channel alignment, config: agam/cub_conv4_protonet_no_channel_alignment, classifier: prototypical, paper: [74.88, 77.78], paper_ci95: [0.26, 0.26]}
    - {label: No spatial alignment, config: agam/cub_conv4_protonet_no_spatial_alignment, classifier: prototypical, paper: [74.29, 77.87], paper_ci95: [0.27, 0.23]}
    - {label: No alignment, config: agam/cub_conv4_protonet_no_alignment, classifier: prototypical, paper: [75.37, 78.92], paper_ci95: [0.31, 0.27]}
    - {label: Attention without attributes, control: true, config: agam/cub_conv4_protonet_no_attributes, classifier: prototypical}
