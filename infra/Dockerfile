# One image for Spark's driver and executors and for Ray's head and workers: they must run the same source.
FROM python:3.14-slim-trixie

# LightGBM needs libgomp, and Spark's and Ray's scripts call ps.
RUN apt-get update \
 && apt-get install -y --no-install-recommends libgomp1 openjdk-25-jre-headless procps tini \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --create-home tabfraud

# Without the first, ONNX Runtime reports to its maker from any script that imports it before fraud_models.
ENV ORT_DISABLE_TELEMETRY=1 \
    PIP_NO_CACHE_DIR=1 \
    PYTHONUNBUFFERED=1 \
    SPARK_HOME=/usr/local/lib/python3.14/site-packages/pyspark \
    TABFRAUD_CACHE=/var/cache/tabfraud

# The dependencies take gigabytes, so they get a layer that outlives edits to the source.
WORKDIR /opt/tabfraud
COPY pyproject.toml constraints.txt ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" >requirements.txt \
 && pip install --constraint constraints.txt --requirement requirements.txt

COPY README.md ./
COPY fraud_models fraud_models
COPY spark_jobs spark_jobs
COPY ray_jobs ray_jobs
RUN pip install --constraint constraints.txt . \
 && tabfraud setup --s3 \
 && ln -s "$TABFRAUD_CACHE"/jars/*.jar "$SPARK_HOME/jars/" \
 && chown tabfraud "$TABFRAUD_CACHE"
COPY infra/kubernetes/entrypoint.sh ./

USER 10001
WORKDIR /home/tabfraud
# With this file at home and no address to report to, Ray calls neither cloud metadata nor its makers.
RUN echo '{}' >ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled:

ENTRYPOINT ["tini", "--", "bash", "/opt/tabfraud/entrypoint.sh"]
CMD ["tabfraud", "--help"]
