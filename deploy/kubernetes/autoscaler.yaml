apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: archhost
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: archhost}
  minReplicas: 2
  # As many as replicas.cfg lists.
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric: {name: archhost_requests_queued}
        target: {type: AverageValue, averageValue: "4"}
    # An empty queue alone would remove replicas that are nearly full. This is 3/4 of --parallel.
    - type: Pods
      pods:
        metric: {name: archhost_requests_running}
        target: {type: AverageValue, averageValue: "24"}
  behavior:
    scaleUp:
      policies:
        - {type: Pods, value: 2, periodSeconds: 120}
    # Removing a replica discards its prefix cache.
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 300}
