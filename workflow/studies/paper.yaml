# Kuzmin et al. (2023), with the published hyperparameters and seeds.
name: paper
seeds: [42, 77, 142, 9876, 809765]
methods: [standard, bteo, adv, dadv, fairbatch, gddiff, btj, inlp]
scores: [sr, smp, pv, bald, md, ddu, deepfool, huq]
ood_scores: [ddu, md, sr]
search: false # true finds the hyperparameters below by the two-step grid search
extra_metrics: false
bootstrap: 0
recommend: false
figure_width: 6.3 # the text width of an ACL paper, in inches
# The study had none of these.
data: {min_group: 0}
training: {min_steps: 0, min_skill: 0}
coverages: []
baseline: false

setups:
  bert:
    title: BERT on Bios
    data:
      source: bios
      ood_sources: &ood [imdb, 20newsgroups, trec, sst2, wmt16]
    model: {encoder: google-bert/bert-base-cased, fine_tune: true, max_tokens: 128}
    training: {batch_size: 16, learning_rate: 5.0e-6, dropout: 0.1, max_epochs: 20}
    method_options:
      fairbatch: {step: 0.05}
      inlp: {reweight: true, by_class: false}
    balanced:
      method_options:
        inlp: {reweight: false, by_class: true}
    score_options:
      deepfool: {form: head}
      huq: {aleatoric: deepfool, form: head}
    sweep: true # Figure 3

  bertweet:
    title: BERTweet on Moji
    data: {source: moji, ood_sources: *ood}
    model: {encoder: vinai/bertweet-base, fine_tune: true, max_tokens: 128}
    training: {batch_size: 32, learning_rate: 1.0e-6, dropout: 0.1, max_epochs: 20}
    method_options:
      fairbatch: {step: 0.5}
      inlp: {reweight: false, by_class: true}
    balanced:
      method_options:
        inlp: {by_class: false}
    score_options:
      deepfool: {form: head}

  mlp:
    title: MLP on DeepMoji
    data: {source: deepmoji}
    seeds: [1, 2, 3, 4, 5]
    training: {batch_size: 512, learning_rate: 1.0e-4, dropout: 0, max_epochs: 100}
    method_options:
      bteo: {reweight: true}
      fairbatch: {step: 0.1}
    method_training:
      standard: {criterion: loss} # the model under INLP still stops on balanced DTO
    balanced:
      training: {batch_size: 128, learning_rate: 3.0e-3, dropout: 0.1}
      method_options:
        adv: {strength: 10}
