# The default study. Every key is explained in docs/reference/config.md.
name: demo # results go to results/<name>

data:
  source: demo # generated biographies, and recipes as the out-of-distribution set
  skew: strong # most nurses are women and most surgeons men
  # For your own data, replace these with:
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
seeds: [1, 2]

# With 95% confidence, at most 8% of any class in any group get a wrong automatic decision.
max_miss: 0.08
