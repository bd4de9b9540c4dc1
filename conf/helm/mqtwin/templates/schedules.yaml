{{- range $part, $schedule := .Values.schedules }}
{{- $about := dict "root" $ "part" $part }}
{{- if $schedule }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ $.Release.Name }}-{{ $part }}
  labels: {{- include "mqtwin.labels" $about | nindent 4 }}
spec:
  schedule: {{ quote $schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        metadata:
          labels: {{- include "mqtwin.labels" $about | nindent 12 }}
        spec:
          restartPolicy: Never
          {{- include "mqtwin.pod" $about | nindent 10 }}
              args: [{{ $part }}]
{{- end }}
{{- end }}
