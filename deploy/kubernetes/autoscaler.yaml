# The metric comes from the dispatcher, through Prometheus and ../prometheus-adapter.yaml.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: headrace-workers
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: headrace-workers
  minReplicas: 1
  maxReplicas: 32
  metrics:
    # The replicas are the metric divided by this average, and so the wanted count itself.
    - type: External
      external:
        metric:
          name: headrace_wanted_workers
        target:
          type: AverageValue
          averageValue: "1"
  behavior:
    scaleDown:
      # Outlasts an evaluation, a checkpoint, or a restart of the dispatcher.
      stabilizationWindowSeconds: 300
