apiVersion: apps/v1
kind: Deployment
metadata:
  name: headrace-workers
spec:
  # The autoscaler sets the replicas.
  selector:
    matchLabels:
      app.kubernetes.io/name: headrace
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: headrace
        app.kubernetes.io/component: worker
    spec:
      # SIGTERM starts the drain, which takes at most --drain-timeout.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: worker
          # Add the modules that your pipelines import, and mount their files.
          image: headrace
          args:
            - worker
            - --dispatcher=headrace:5050
            - --host=0.0.0.0
            - --port=5051
            - --metrics-host=0.0.0.0
            - --metrics-port=9090
            - --tls-cert=/etc/headrace/tls.pem
            - --processes=4
            - --drain-timeout=20
          env:
            - name: HEADRACE_TOKEN
              valueFrom:
                secretKeyRef: {name: headrace, key: token}
            - name: HEADRACE_THREADS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
            - name: HOME
              value: /tmp
          ports:
            - {name: service, containerPort: 5051}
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
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: tls, mountPath: /etc/headrace, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: tls
          secret:
            secretName: headrace
            defaultMode: 0440
            items:
              - {key: tls.pem, path: tls.pem}
        - name: scratch
          emptyDir: {}
