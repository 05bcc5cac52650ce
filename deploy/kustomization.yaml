apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# kubernetes/replicas.cfg has this namespace in its DNS names.
namespace: archhost
resources:
  - kubernetes/replicas.yaml
  - kubernetes/proxy.yaml
  - kubernetes/autoscaler.yaml
images:
  - name: archhost
    newName: registry.example/archhost
    newTag: latest
configMapGenerator:
  - name: archhost-proxy
    files:
      - haproxy.cfg
      - kubernetes/replicas.cfg
