apiVersion: v1
kind: Service
metadata:
  name: headrace
spec:
  selector:
    app.kubernetes.io/name: headrace
    app.kubernetes.io/component: dispatcher
  ports:
    - name: service
      port: 5050
      targetPort: service
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: headrace-dispatcher
spec:
  # Two at once would each know half of the pool. Jobs go on while there is none.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: headrace
      app.kubernetes.io/component: dispatcher
  template:
    metadata:
      labels:
        app.kubernetes.io/name: headrace
        app.kubernetes.io/component: dispatcher
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/scheme: https
        prometheus.io/port: "9090"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: dispatcher
          image: headrace
          args:
            - dispatcher
            - --host=0.0.0.0
            - --port=5050
            - --metrics-host=0.0.0.0
            - --metrics-port=9090
            - --tls-cert=/etc/headrace/tls.pem
          env:
            - name: HEADRACE_TOKEN
              valueFrom:
                secretKeyRef: {name: headrace, key: token}
          ports:
            - {name: service, containerPort: 5050}
            - {name: metrics, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: metrics, scheme: HTTPS}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics, scheme: HTTPS}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics, scheme: HTTPS}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: tls, mountPath: /etc/headrace, readOnly: true}
      volumes:
        - name: tls
          secret:
            secretName: headrace
            defaultMode: 0440
            items:
              - {key: tls.pem, path: tls.pem}
