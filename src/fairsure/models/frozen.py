"""This module computes features with a frozen encoder, encoding each text or image only once.

Identical texts share one encoding. Features can also be kept in a cache on disk, which is shared
between *studies*, the runs of fairsure's pipeline. An `Architecture` describes the encoder, and
builds it from its weights. *Frozen* means that those are not trained.

`SharedFeatures` are the cache's settings: its `folder`, and its size limit in `megabytes`. A
`FeatureCache` can `find` and `keep` one encoder's feature vectors by each text's hash. `digest`
hashes any JSON value. `Tokens` holds texts' token ids on a device, and `embed` runs an encoder on
all of them.
"""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fairsure.models.encoder import Architecture
from fairsure.models.inference import embed
from fairsure.models.inputs import Tokens
from fairsure.store.feature_cache import FeatureCache, SharedFeatures
from fairsure.store.files import Json, digest

log = logging.getLogger(__name__)


def frozen_features(
    architecture: Architecture,
    weights: dict[str, Tensor],
    texts: list[np.ndarray],
    device: torch.device,
    cache_settings: SharedFeatures | None,
    code_version: str,
) -> np.ndarray:
    """Return the features (texts × features) of texts that are given as arrays of token ids.

    With `cache_settings`, cached features are reused, and new ones are added to the cache. They are
    reused only for the same encoder, type of device, and `code_version`, which is a hash of the
    fairsure code that computes them.
    """
    hashes = [hashlib.sha256(ids.astype(np.int64).tobytes()).digest()[:16] for ids in texts]
    text_by_hash = dict(zip(hashes, texts, strict=True))

    def encode(new_hashes: list[bytes]) -> np.ndarray:
        """Run the encoder on the texts that have these hashes."""
        new_texts = [text_by_hash[text_hash] for text_hash in new_hashes]
        lengths = np.array([len(ids) for ids in new_texts])
        tokens = Tokens(np.concatenate(new_texts), lengths, device)
        return embed(architecture.build(weights), tokens)

    # A frozen encoder has no adapter, and that field would change the key of every cached text.
    description = {name: value for name, value in asdict(architecture).items() if name != "lora"}
    cache = open_cache(cache_settings, description, weights, device, code_version)
    return features_by_hash(hashes, encode, cache)


def open_cache(
    settings: SharedFeatures | None,
    description: Json,
    weights: dict[str, Tensor],
    device: torch.device,
    code_version: str,
) -> FeatureCache | None:
    """Return the shared cache of the encoder with this description and these weights, if any."""
    if not settings:
        return None
    encoder_key = digest([description, _checksums(weights), device.type, code_version])
    return FeatureCache(Path(settings.folder), encoder_key, settings.megabytes)


def features_by_hash(
    hashes: list[bytes], encode: Callable[[list[bytes]], np.ndarray], cache: FeatureCache | None
) -> np.ndarray:
    """Return the features for each hash, and call `encode` once for all that the cache lacks."""
    features = cache.find(hashes) if cache else {}
    # Rounding errors depend on which rows share a batch. Sorting by hash makes that independent of
    # how the rows were split into training and test rows.
    new_hashes = sorted(set(hashes) - features.keys())
    log.info("encoding %d inputs; %d were in the cache", len(new_hashes), len(features))
    if new_hashes:
        new_features = encode(new_hashes)
        features |= zip(new_hashes, new_features, strict=True)
        try:
            if cache:
                cache.keep(new_hashes, new_features)
        except OSError as fault:
            log.warning("Warning: The features could not be kept for other studies: %s", fault)
    return np.stack([features[each] for each in hashes])


def _checksums(weights: dict[str, Tensor]) -> dict[str, str]:
    """Return the SHA-256 of each tensor's bytes, by the tensor's name."""
    return {
        name: hashlib.sha256(tensor.detach().numpy().tobytes()).hexdigest()
        for name, tensor in weights.items()
    }
