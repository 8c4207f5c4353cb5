# Needs the secrets symtrail-tls and symtrail-token; docs/operations.md has the commands.
apiVersion: v1
kind: Service
metadata:
  name: symtrail
  labels:
    app.kubernetes.io/name: symtrail
spec:
  selector:
    app.kubernetes.io/name: symtrail
  # There is only one pod. While it recovers, it tells clients so, and can still be scraped.
  publishNotReadyAddresses: true
  ports:
    - { name: grpc, port: 50051, targetPort: grpc }
    - { name: metrics, port: 9464, targetPort: metrics }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: symtrail
spec:
  # Never more: counts don't add up across servers. To grow, deploy again under another name.
  replicas: 1
  serviceName: symtrail
  selector:
    matchLabels:
      app.kubernetes.io/name: symtrail
  template:
    metadata:
      labels:
        app.kubernetes.io/name: symtrail
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: symtrail
          image: registry.example.com/symtrail:0.2.0 # where you pushed the image
          args:
            - serve
            - --tls-cert=/run/tls/tls.crt
            - --tls-key=/run/tls/tls.key
            - --token-file=/run/token/token
            - --max-log-size=16GiB
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: metrics, containerPort: 9464 }
          # Kubernetes' gRPC probes can't use TLS. /livez answers during recovery too.
          startupProbe:
            httpGet: { path: /livez, port: metrics, scheme: HTTPS }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /livez, port: metrics, scheme: HTTPS }
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: metrics, scheme: HTTPS }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: "1", memory: 8Gi }
            limits: { memory: 8Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
            - { name: tls, mountPath: /run/tls, readOnly: true }
            - { name: token, mountPath: /run/token, readOnly: true }
      volumes:
        - { name: tmp, emptyDir: {} }
        - { name: tls, secret: { secretName: symtrail-tls, defaultMode: 288 } } # 0440
        - { name: token, secret: { secretName: symtrail-token, defaultMode: 288 } }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        # Block storage. SQLite's locks can't be trusted on NFS.
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 100Gi }
