# An image with fairsure and its pinned dependencies. It has not been built yet.
#   docker build -t fairsure .
#   docker run --rm -v "$PWD:/study" fairsure demo
FROM python:3.11-slim-bookworm

# LightGBM needs the system's OpenMP library.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*

COPY . /opt/fairsure
RUN pip install --no-cache-dir --constraint /opt/fairsure/envs/requirements.lock /opt/fairsure

WORKDIR /study
ENTRYPOINT ["fairsure"]
