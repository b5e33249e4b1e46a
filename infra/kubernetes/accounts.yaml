apiVersion: v1
kind: Namespace
metadata: {name: tabfraud}
---
# Ray's pods and Spark's executors. They need the bucket, and nothing of Kubernetes.
apiVersion: v1
kind: ServiceAccount
metadata: {name: tabfraud, namespace: tabfraud}
automountServiceAccountToken: false
---
# Spark's driver. It needs the bucket, and starts and removes its executors.
apiVersion: v1
kind: ServiceAccount
metadata: {name: spark-driver, namespace: tabfraud}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: spark-driver, namespace: tabfraud}
rules:
  - apiGroups: [""]
    resources: [pods, configmaps, services, persistentvolumeclaims]
    verbs: [get, list, watch, create, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: spark-driver, namespace: tabfraud}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: spark-driver}
subjects:
  - {kind: ServiceAccount, name: spark-driver, namespace: tabfraud}
