# Searches, trains and reports, on a Ray cluster that lasts as long as the job. Set CONFIG and the image.
apiVersion: ray.io/v1
kind: RayJob
metadata: {generateName: tabfraud-, namespace: tabfraud}
spec:
  entrypoint: sh -c 'python -m ray_jobs.launch $CONFIG && tabfraud report $CONFIG'
  runtimeEnvYAML: |
    env_vars:
      CONFIG: s3://BUCKET/run.yaml
  preRunningDeadlineSeconds: 1800 # or a worker that no node has room for is awaited forever
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    # Work is fitted to the nodes that are up when the job starts, so the groups have a fixed size.
    enableInTreeAutoscaling: false
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
        num-gpus: "0"
        disable-usage-stats: "true"
        object-store-memory: &store "209715200" # no data passes through it
      template:
        spec:
          serviceAccountName: tabfraud
          securityContext: &security {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
          containers:
            - name: ray
              image: &image tabfraud:TAG
              envFrom: &credentials
                - secretRef: {name: tabfraud-s3, optional: true}
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {num-gpus: "0", object-store-memory: *store}
        template:
          spec:
            serviceAccountName: tabfraud
            securityContext: *security
            containers:
              - name: ray
                image: *image
                envFrom: *credentials
                resources:
                  limits: {cpu: "4", memory: 12Gi}
      - groupName: gpu # without this group, the networks train on the CPU workers
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams: {object-store-memory: *store}
        template:
          spec:
            serviceAccountName: tabfraud
            securityContext: *security
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray
                image: *image
                envFrom: *credentials
                env: # the two ways in which clusters hand a container NVIDIA's driver
                  - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
                  - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
