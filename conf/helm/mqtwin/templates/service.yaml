{{- if .Values.serve.replicas }}
{{- $about := dict "root" . "part" "serve" }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-serve
  labels: {{- include "mqtwin.labels" $about | nindent 4 }}
spec:
  selector: {{- include "mqtwin.labels" $about | nindent 4 }}
  ports:
    - {name: http, port: 8620, targetPort: http}
{{- end }}
