# A StatefulSet, since a stable name keeps a replica's conversations and its volume keeps the model.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: archhost
spec:
  serviceName: archhost-replicas
  podManagementPolicy: Parallel
  # A rolling update replaces the next replica only once the proxies have resolved the previous one.
  minReadySeconds: 45
  selector:
    matchLabels: {app: archhost}
  template:
    metadata:
      labels: {app: archhost}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The preStop sleep, --drain-timeout, and time to exit.
      terminationGracePeriodSeconds: 180
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: host
          image: archhost
          args:
            - serve
            - --model=hf:HuggingFaceTB/SmolLM2-135M-Instruct
            - --drain-timeout=2m
          # ARCHHOST_API_KEY, and HF_TOKEN for a gated model.
          envFrom:
            - secretRef: {name: archhost}
          ports:
            - {name: http, containerPort: 8080}
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {cpu: "4", memory: 8Gi}
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          # Not /health, which fails during a long download. After a hung step the server exits by itself.
          livenessProbe:
            httpGet: {path: /, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Keep serving until the pod's name has expired from DNS caches, which commonly keep it for 30 s.
            preStop:
              sleep: {seconds: 45}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: archhost-replicas
spec:
  clusterIP: None
  selector: {app: archhost}
  ports:
    - {name: http, port: 8080}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: archhost
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: archhost}
