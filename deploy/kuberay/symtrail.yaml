# Needs the KubeRay operator, the image of the Dockerfile here, and the secrets symtrail-tls and
# symtrail-token. docs/ray.md explains the parts.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: symtrail
spec:
  headGroupSpec:
    rayStartParams: { num-cpus: "0", disable-usage-stats: "true", dashboard-host: 127.0.0.1 }
    template:
      spec:
        securityContext: &user { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001 }
        containers:
          - &ray
            name: ray
            image: registry.example.com/symtrail:0.2.0-ray # where you pushed the image
            resources:
              requests: { cpu: "2", memory: 8Gi }
              limits: { cpu: "2", memory: 8Gi }
            volumeMounts:
              - { name: data, mountPath: /data }
        volumes:
          - { name: data, persistentVolumeClaim: { claimName: symtrail-directory } }
  workerGroupSpecs:
    # One group of one pod for each disk. To grow, add a group and its claim.
    - groupName: disk-a
      replicas: 1
      maxReplicas: 1
      rayStartParams: { resources: '"{\"symtrail-disk-a\": 1}"' }
      template:
        spec:
          securityContext: *user
          containers: [*ray]
          volumes:
            - { name: data, persistentVolumeClaim: { claimName: symtrail-disk-a } }
    - groupName: disk-b
      replicas: 1
      maxReplicas: 1
      rayStartParams: { resources: '"{\"symtrail-disk-b\": 1}"' }
      template:
        spec:
          securityContext: *user
          containers: [*ray]
          volumes:
            - { name: data, persistentVolumeClaim: { claimName: symtrail-disk-b } }
    # Front ends hold no state. Each runs beside a Ray node of its own, which has no disk.
    - groupName: front
      replicas: 2
      maxReplicas: 20
      rayStartParams: { num-cpus: "0" }
      template:
        metadata:
          labels: { app.kubernetes.io/name: symtrail-front }
        spec:
          securityContext: *user
          containers:
            - <<: *ray
              volumeMounts:
                - &session { name: session, mountPath: /tmp/ray }
                - &objects { name: objects, mountPath: /dev/shm }
            - name: symtrail
              image: registry.example.com/symtrail:0.2.0-ray
              command:
                - symtrail
                - serve
                - --listen=0.0.0.0:50051
                - --metrics-listen=0.0.0.0:9464
                - --data-dir=/data
                - --ray=symtrail-head-svc:6379
                - --tls-cert=/run/tls/tls.crt
                - --tls-key=/run/tls/tls.key
                - --token-file=/run/token/token
              ports:
                - { name: grpc, containerPort: 50051 }
                - { name: symtrail-http, containerPort: 9464 }
              readinessProbe:
                httpGet: { path: /readyz, port: symtrail-http, scheme: HTTPS }
              volumeMounts:
                - *session
                - *objects
                - { name: tls, mountPath: /run/tls, readOnly: true }
                - { name: token, mountPath: /run/token, readOnly: true }
          volumes:
            - { name: session, emptyDir: {} }
            - { name: objects, emptyDir: { medium: Memory } }
            - { name: tls, secret: { secretName: symtrail-tls, defaultMode: 288 } } # 0440
            - { name: token, secret: { secretName: symtrail-token, defaultMode: 288 } }
---
apiVersion: v1
kind: Service
metadata:
  name: symtrail
spec:
  selector: { app.kubernetes.io/name: symtrail-front }
  ports:
    - { name: grpc, port: 50051, targetPort: grpc }
    - { name: metrics, port: 9464, targetPort: symtrail-http }
---
# Whoever reaches Ray's own ports can run code on its nodes, so only its pods may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: symtrail
spec:
  podSelector:
    matchLabels: { ray.io/cluster: symtrail }
  ingress:
    - from:
        - podSelector:
            matchLabels: { ray.io/cluster: symtrail }
    - ports: [{ port: 50051 }, { port: 9464 }]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: symtrail-directory }
spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 1Gi } } }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: symtrail-disk-a }
spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 100Gi } } }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: symtrail-disk-b }
spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 100Gi } } }
