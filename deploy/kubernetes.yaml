# Workers that scale with the work, down to none, and the dashboard that reports it.
#
# This file has not been run on a cluster. It needs KEDA, the Prometheus operator, an image like
# deploy/Dockerfile's, and a secret:
#   kubectl create secret generic jobqueue --from-literal=JOBQUEUE_URL=redis://... \
#     --from-literal=JOBQUEUE_APP=shop.jobs --from-literal=JOBQUEUE_DASHBOARD_PASSWORD=... \
#     --from-literal=METRICS_USER=prometheus
# Replace `shop` with your app's name, here and in the label `app` of the metrics.

apiVersion: apps/v1
kind: Deployment
metadata:
  name: jobqueue-worker
spec:
  # No `replicas`, since KEDA sets it.
  selector:
    matchLabels: {app: jobqueue-worker}
  template:
    metadata:
      labels: {app: jobqueue-worker}
    spec:
      # Above --grace, or the pod is killed before it has put its jobs back.
      terminationGracePeriodSeconds: 75
      securityContext: {runAsNonRoot: true, runAsUser: 1000}
      containers:
        - name: worker
          image: jobqueue
          args: [jobqueue, work, --concurrency, "8", --grace, "60"]
          envFrom:
            - secretRef: {name: jobqueue}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            # Leave room for a second child: a replacement starts while the old one finishes.
            limits: {memory: 768Mi}
          # Five minutes for the app's import and its `worker_started` listeners.
          startupProbe:
            exec: {command: [jobqueue, health, --local]}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          # It asks nothing of Redis, since no restart would end an outage there.
          livenessProbe:
            exec: {command: [jobqueue, health, --local, --within, 2m]}
            periodSeconds: 30
            timeoutSeconds: 10
          # Holds up a rollout whose pods cannot reach Redis.
          readinessProbe:
            exec: {command: [jobqueue, health, --within, 1m]}
            periodSeconds: 30
            timeoutSeconds: 20
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
# It reads its metrics from Redis and from the app's SQL outboxes, so it must stay up while there
# are no workers, and needs the same app and database settings as they do.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: jobqueue-dashboard
spec:
  replicas: 1
  selector:
    matchLabels: {app: jobqueue-dashboard}
  template:
    metadata:
      labels: {app: jobqueue-dashboard}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 1000}
      containers:
        - name: dashboard
          image: jobqueue
          args: [jobqueue, dashboard, --host, 0.0.0.0, --port, "8765"]
          envFrom:
            - secretRef: {name: jobqueue}
          ports:
            - {name: http, containerPort: 8765}
          livenessProbe:
            tcpSocket: {port: http}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: jobqueue-dashboard
spec:
  selector:
    matchLabels: {app: jobqueue-dashboard}
  podMetricsEndpoints:
    - port: http
      interval: 15s
      # One Prometheus may scrape several apps, and the query below must count only this one.
      relabelings:
        - {targetLabel: app, replacement: shop}
      basicAuth:
        username: {name: jobqueue, key: METRICS_USER}
        password: {name: jobqueue, key: JOBQUEUE_DASHBOARD_PASSWORD}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: jobqueue-worker
spec:
  scaleTargetRef: {name: jobqueue-worker}
  minReplicaCount: 0
  maxReplicaCount: 10
  pollingInterval: 15
  cooldownPeriod: 300
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090
        # Running jobs count too: they keep their workers up, and bring one back if theirs has died.
        # So does an outbox that has rows, since only a worker sends those that were left there.
        query: >-
          sum(max by (kind, queue) (jobqueue_due_work{app="shop"}))
          + (sum(max by (queue) (jobqueue_jobs{app="shop", state="running"})) or vector(0))
          + (max(jobqueue_outbox_rows{app="shop"}) > bool 0)
        # One worker for each eight jobs, as --concurrency above.
        threshold: "8"
        activationThreshold: "0"
        # Missing metrics are an error, and not a reason to scale to zero.
        ignoreNullValues: "false"
