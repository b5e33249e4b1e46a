# What Spark builds its driver's and executors' pods on.
apiVersion: v1
kind: Pod
spec:
  securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: spark
      envFrom:
        - secretRef: {name: tabfraud-s3, optional: true}
