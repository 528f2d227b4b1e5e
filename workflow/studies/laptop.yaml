# A sample of the real Bios through the frozen MiniLM: the paper's questions without a GPU.
name: laptop
title: Frozen MiniLM on a sample of Bios
data:
  source: bios
  ood_sources: [imdb, 20newsgroups, trec, sst2, wmt16]
  sample: 0.2
methods: [standard, bteo, adv, dadv, fairbatch, gddiff, btj, inlp]
scores: [sr, smp, pv, bald, md, ddu, deepfool, huq]
