{{- define "mqtwin.labels" -}}
app.kubernetes.io/name: mqtwin
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .part }}
{{- end }}

{{/* A pod's spec. It ends inside its one container, so that the caller can add to that. */}}
{{- define "mqtwin.pod" -}}
{{- $values := .root.Values -}}
enableServiceLinks: false
serviceAccountName: {{ $values.serviceAccountName | quote }}
automountServiceAccountToken: {{ ne $values.serviceAccountName "" }}
imagePullSecrets: {{ toJson $values.imagePullSecrets }}
nodeSelector: {{ toJson $values.nodeSelector }}
terminationGracePeriodSeconds: 60
securityContext:
  runAsNonRoot: true
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
volumes:
  - name: settings
    projected:
      defaultMode: 288  # 0440
      sources:
        - secret: {name: {{ $values.settingsSecret | quote }}}
        {{- with $values.tlsSecret }}
        - secret:
            name: {{ quote . }}
            items:
              - {key: ca.pem, path: tls/ca.pem}
              - {key: mqtwin.pem, path: tls/mqtwin.pem}
              - {key: mqtwin.key, path: tls/mqtwin.key}
        {{- end }}
  {{- with $values.storageClaim }}
  - name: storage
    persistentVolumeClaim: {claimName: {{ quote . }}}
  {{- end }}
containers:
  - name: {{ .part }}
    image: {{ required "set `image` to the one that you built from the Dockerfile" $values.image | quote }}
    envFrom: {{ toJson $values.envFrom }}
    env:
      - {name: MQTWIN_LOG_FORMAT, value: json}
    securityContext:
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
    volumeMounts:
      - {name: settings, mountPath: /etc/mqtwin, readOnly: true}
      {{- if $values.storageClaim }}
      - {name: storage, mountPath: /srv/mqtwin}
      {{- end }}
{{- end }}
