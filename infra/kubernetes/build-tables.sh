#!/usr/bin/env bash
# Builds the tables on the cluster of kubectl's current context, and fails if the job does.
set -euo pipefail

if (($# < 2)); then
  echo "usage: $0 IMAGE CONFIG_URI [spark-submit's options]" >&2
  exit 2
fi
image=$1 config=$2
template="$(cd "$(dirname "$0")" && pwd)/spark-pod.yaml"
server=$(kubectl config view --minify --output 'jsonpath={.clusters[0].cluster.server}')
driver="tabfraud-tables-$(date +%s)-$RANDOM"

# The overheads are Python's room: the driver's process, and a worker for each of an executor's cores.
spark-submit --master "k8s://$server" --deploy-mode cluster --name tabfraud-tables \
  --conf spark.kubernetes.namespace=tabfraud \
  --conf "spark.kubernetes.container.image=$image" \
  --conf "spark.kubernetes.driver.pod.name=$driver" \
  --conf "spark.kubernetes.driver.podTemplateFile=$template" \
  --conf "spark.kubernetes.executor.podTemplateFile=$template" \
  --conf spark.kubernetes.authenticate.driver.serviceAccountName=spark-driver \
  --conf spark.kubernetes.authenticate.executor.serviceAccountName=tabfraud \
  --conf spark.authenticate=true \
  --conf spark.ui.enabled=false \
  --conf spark.driver.cores=2 \
  --conf spark.driver.memory=4g \
  --conf spark.driver.memoryOverhead=4g \
  --conf spark.executor.instances=2 \
  --conf spark.executor.cores=4 \
  --conf spark.executor.memory=8g \
  --conf spark.executor.memoryOverhead=5g \
  --conf spark.sql.extensions=io.delta.sql.DeltaSparkSessionExtension \
  --conf spark.sql.catalog.spark_catalog=org.apache.spark.sql.delta.catalog.DeltaCatalog \
  --conf spark.hadoop.fs.s3a.aws.credentials.provider=software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider \
  "${@:3}" local:///opt/tabfraud/spark_jobs/build_tables.py "$config"

# spark-submit waits for the driver, but its own status does not say how the driver ended.
phase=$(kubectl --namespace tabfraud get pod "$driver" --output 'jsonpath={.status.phase}')
if [[ $phase != Succeeded ]]; then
  echo "The driver's pod is $phase. See: kubectl --namespace tabfraud logs $driver" >&2
  exit 1
fi
