# The image of `tabfraud serve`. Build it from the repository's root.
FROM python:3.14-slim-trixie

# LightGBM needs libgomp.
RUN apt-get update \
 && apt-get install -y --no-install-recommends libgomp1 \
 && rm -rf /var/lib/apt/lists/*

ENV ORT_DISABLE_TELEMETRY=1 PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
WORKDIR /opt/tabfraud
COPY constraints.txt ./
COPY infra/scoring/pyproject.toml infra/scoring/
COPY fraud_models fraud_models
RUN pip install --no-compile --constraint constraints.txt ./infra/scoring

USER 10001
WORKDIR /
EXPOSE 8000
# It does not start without TABFRAUD_TOKEN.
CMD ["tabfraud", "serve", "/model", "--host", "0.0.0.0"]
