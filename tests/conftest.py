import os

# Tests run side by side, and a fixed thread count keeps numbers equal to those of workflow jobs.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def own_feature_cache(tmp_path_factory):
    os.environ["FAIRSURE_CACHE"] = str(tmp_path_factory.mktemp("user_cache"))


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    """A folder with a tiny `bert` and a tiny `roberta`."""
    from fairsure.paper.synthetic import write_encoders

    folder = tmp_path_factory.mktemp("encoders")
    write_encoders(folder)
    return folder


@pytest.fixture(scope="session")
def fairlib():
    from scripts.fairlib_train import import_fairlib

    return import_fairlib()
