# One job on a cluster of its own: a CPU head, and GPU workers that scale from zero. docs/launchers.md has the steps.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: auricle
spec:
  entrypoint: >-
    python jobs/sweep_hetero.py /data/study/labels.csv --workspace /data/work
  shutdownAfterJobFinishes: true
  # If the head is lost, a new cluster continues from the workspace.
  backoffLimit: 1
  rayClusterSpec:
    rayVersion: "2.61.0"
    # KubeRay makes a token, and gives it to the pods, the autoscaler and the submitter.
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}

    headGroupSpec:
      # The head runs the driver and the trials' small coordinators. Fits go to the workers.
      rayStartParams: {num-cpus: "0", num-gpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          restartPolicy: Never
          securityContext: &user {runAsNonRoot: true, fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
          containers:
            - name: ray-head
              # Built from the Dockerfile beside this file.
              image: &image IMAGE
              env: &no-reports
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - {name: RAY_USAGE_STATS_REPORT_URL, value: ""}
              # Credentials for s3://, if this secret exists.
              envFrom: &credentials
                - secretRef: {name: auricle-s3, optional: true}
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts: &mounts
                - {name: data, mountPath: /data}
          # A ReadWriteMany claim. With recordings and workspace on s3://, put `emptyDir: {}` in its place.
          volumes: &volumes
            - name: data
              persistentVolumeClaim: {claimName: auricle-data}

    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            securityContext: *user
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: *image
                env: *no-reports
                envFrom: *credentials
                # A little under a node of 8 CPUs and 32 GiB, which keeps some for itself.
                resources:
                  requests: {cpu: "7", memory: 24Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "7", memory: 24Gi, nvidia.com/gpu: "1"}
                volumeMounts: *mounts
            volumes: *volumes
