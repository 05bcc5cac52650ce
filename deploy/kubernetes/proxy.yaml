apiVersion: apps/v1
kind: Deployment
metadata:
  name: archhost-proxy
spec:
  replicas: 2
  selector:
    matchLabels: {app: archhost-proxy}
  template:
    metadata:
      labels: {app: archhost-proxy}
    spec:
      automountServiceAccountToken: false
      # The image stops on SIGUSR1, which lets running requests finish.
      terminationGracePeriodSeconds: 180
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: haproxy
          image: haproxy:2.6
          args: [-f, /config/haproxy.cfg, -f, /config/replicas.cfg]
          env:
            - {name: ARCHHOST_PROXY_BIND, value: ":8000"}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          # Forwarded to a replica, so a new proxy is ready once it has resolved one.
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: 10}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /config}
      volumes:
        - name: config
          configMap: {name: archhost-proxy}
---
apiVersion: v1
kind: Service
metadata:
  name: archhost
spec:
  selector: {app: archhost-proxy}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: archhost-proxy
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: archhost-proxy}
