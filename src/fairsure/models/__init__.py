"""This package defines fairsure's neural network, and runs it and users' Hugging Face models.

The network is a *head*, a small multilayer perceptron that classifies feature vectors. The features
come from a table, or from a pretrained text *encoder* that is either frozen or fine-tuned.

Start with `network.py`, which joins the head to an encoder, and `inference.py`, which runs them.

- The head: `head.py` defines it, `inputs.py` cuts its batches, and `attack.py` runs DeepFool on it.
- Encoders: `pretrained.py` and `declared.py` read one from a folder, and `encoder.py` describes it.
  `bert.py` and `attention.py` implement BERT, `padded.py` wraps any other, and `pooling.py` turns
  token states into one vector. `tokenizer.py` and `reading.py` turn texts into tokens, and
  `frozen.py` caches a frozen encoder's features. `lora.py` adds an adapter to be trained.
  `vision.py` runs an encoder of images.
- Training: `optimiser.py` has Adam, and `discriminators.py` the adversaries of adversarial
  debiasing. `logistic.py` fits a new last layer, which is a record from `layer.py`.
- A user's own model: `classifier.py` runs a classifier, and `prompted.py` a language model.
  Both batch their texts with `batches.py`.
- For all of these: `weights.py` stores weights, and `precision.py` keeps the arithmetic in float32.
"""
