# Runs rota on a KubeRay cluster. This file has not been tried on Kubernetes.
# The image must have rota installed. The persistent volume claim rota-home must already exist,
# because rota keeps its store there.
#   kubectl apply -f kuberay.yaml
#   kubectl exec HEAD_POD -c ray -- rota run hostname
apiVersion: v1
kind: ConfigMap
metadata:
  name: rota-node-types
data:
  # KubeRay's autoscaler has no config file, so this file tells rota which nodes it can ask for.
  types.yaml: |
    max_workers: 10
    available_node_types:
      workers: {resources: {CPU: 4, memory: 8589934592}, max_workers: 10}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: rota
spec:
  enableInTreeAutoscaling: true
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        hostname: rota-head
        containers:
          - name: ray
            image: rota:0.1.0
            env: [{name: ROTA_HOME, value: /tmp/rota}]
            volumeMounts:
              - {name: home, mountPath: /tmp/rota}
              - {name: types, mountPath: /etc/rota}
            lifecycle:
              postStart:
                exec:
                  command:
                    - sh
                    - -c
                    - until rota start --address auto --autoscaling-config /etc/rota/types.yaml; do sleep 2; done
        volumes:
          - {name: home, persistentVolumeClaim: {claimName: rota-home}}
          - {name: types, configMap: {name: rota-node-types}}
  workerGroupSpecs:
    - groupName: workers
      replicas: 0
      minReplicas: 0
      maxReplicas: 10
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray
              image: rota:0.1.0
              env: [{name: ROTA_HOME, value: /tmp/rota}]
              resources:
                limits: {cpu: "4", memory: 8Gi}
