# The whole paper through the same rules, on made-up files and tiny untrained encoders.
base: paper
name: miniature
stand_in: true
seeds: [1, 2]
threads: 1
mc_passes: 5
method_options:
  inlp: {rounds: 10}
grid:
  training: {learning_rate: [1.0e-3, 3.0e-3]}
  methods:
    adv: [{strength: 0.1}, {strength: 1}]
    dadv: [{strength: 0.1, diversity: 0.1}, {strength: 1, diversity: 1}]
    fairbatch: [{step: 0.01}, {step: 0.1}]
    gddiff: [{strength: 0.01}, {strength: 0.1}]
    inlp: [{reweight: false, by_class: false}, {reweight: true, by_class: true}]

setups:
  bert:
    title: Tiny BERT on made-up Bios
    model: {encoder: "made-up:bert"}
    training: {batch_size: 32, learning_rate: 3.0e-3, max_epochs: 4}
  bertweet:
    title: Tiny RoBERTa on made-up Moji
    model: {encoder: "made-up:roberta"}
    training: {learning_rate: 2.0e-3, max_epochs: 3}
  mlp:
    title: MLP on made-up DeepMoji
    training: {batch_size: 128, learning_rate: 1.0e-3, max_epochs: 3}
