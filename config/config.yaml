# A study of your own data. docs/config.md describes every key.
name: mine
data:
  file: rows.csv # a row for each example
  text: text # For a table, write `features: ["*"]` in place of this line.
  label: label
  group: group
methods: [standard, btj, adv]
seeds: [1, 2, 3]
