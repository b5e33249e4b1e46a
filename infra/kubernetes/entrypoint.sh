#!/usr/bin/env bash
# Spark gives its pods the argument `driver` or `executor`. Anything else is a command to run.
set -euo pipefail

if [[ ${1-} == driver ]]; then
  exec "$SPARK_HOME/bin/spark-submit" --deploy-mode client \
    --conf "spark.driver.bindAddress=$SPARK_DRIVER_BIND_ADDRESS" "${@:2}"
elif [[ ${1-} == executor ]]; then
  jvm=("-Xmx$SPARK_EXECUTOR_MEMORY")
  for name in "${!SPARK_JAVA_OPT_@}"; do
    jvm[${name##*_} + 1]=${!name} # by number, so that the tenth follows the ninth
  done
  class_path="${SPARK_CLASSPATH:+$SPARK_CLASSPATH:}${SPARK_CONF_DIR:+$SPARK_CONF_DIR:}$SPARK_HOME/jars/*"
  exec java "${jvm[@]}" -cp "$class_path" org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend \
    --app-id "$SPARK_APPLICATION_ID" --driver-url "$SPARK_DRIVER_URL" \
    --podName "$SPARK_EXECUTOR_POD_NAME" --hostname "$SPARK_EXECUTOR_POD_IP" \
    --executor-id "$SPARK_EXECUTOR_ID" --cores "$SPARK_EXECUTOR_CORES" \
    --resourceProfileId "$SPARK_RESOURCE_PROFILE_ID"
fi
exec "$@"
