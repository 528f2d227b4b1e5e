# The default study. Every key is explained in docs/config.md.
name: demo # results go to results/<name>

data:
  source: demo # generated biographies, and recipes as the out-of-distribution set
  # For your own data, replace `source` with:
  # file: bios.csv
  # text: bio
  # label: job
  # group: gender
  # ood: [news.csv]

model:
  encoder: sentence-transformers/all-MiniLM-L6-v2 # a Hugging Face name or a folder
  fine_tune: false # false trains only the MLP on top

methods: all # or a list, such as [standard, btj]
scores: all # or a list, such as [sr, md, huq]
seeds: [1, 2, 3]

# At most 10% errors among accepted rows in every group, with 95% confidence.
target_risk: 0.1
