{{- range $part := list "capture" "compact" "replay" "watch" "serve" }}
{{- $own := index $.Values $part }}
{{- $about := dict "root" $ "part" $part }}
{{- $isPage := eq $part "serve" }}
{{- $port := ternary 8620 9471 $isPage }}
{{- if $own.replicas }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $.Release.Name }}-{{ $part }}
  labels: {{- include "mqtwin.labels" $about | nindent 4 }}
spec:
  replicas: {{ $own.replicas }}
  selector:
    matchLabels: {{- include "mqtwin.labels" $about | nindent 6 }}
  template:
    metadata:
      labels: {{- include "mqtwin.labels" $about | nindent 8 }}
      {{- if not $isPage }}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "{{ $port }}"}
      {{- end }}
    spec:
      {{- include "mqtwin.pod" $about | nindent 6 }}
          {{- if $isPage }}
          args: [serve, --listen, "0.0.0.0:{{ $port }}"{{ if $own.public }}, --public{{ end }}]
          {{- else }}
          args: [run, {{ $part }}, --metrics, "0.0.0.0:{{ $port }}"]
          {{- end }}
          ports:
            - {name: http, containerPort: {{ $port }}}
          resources: {{ toJson $own.resources }}
          # The probes ask whether the process answers. A job waits for Kafka or a broker by itself,
          # so their outage must not restart it.
          {{- $check := dict "path" (ternary "/health" "/metrics" $isPage) "port" "http" | toJson }}
          startupProbe: {httpGet: {{ $check }}, periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 60}
          readinessProbe: {httpGet: {{ $check }}, periodSeconds: 10, timeoutSeconds: 5}
          livenessProbe: {httpGet: {{ $check }}, periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 6}
{{- end }}
{{- end }}
