# The image that you have built from the Dockerfile, with its tag. Required.
image: ""
imagePullSecrets: []

# A Secret with mqtwin.yaml and the password files that it names.
settingsSecret: mqtwin
# A Secret with ca.pem, mqtwin.pem and mqtwin.key, which appear in the folder tls. Empty for none.
tlsSecret: mqtwin-tls
# A PersistentVolumeClaim that every pod can mount, for `storage: /srv/mqtwin`. Empty for S3.
storageClaim: ""
# For S3's credentials, ${VARIABLES} of the settings, and the login of `rehearse`.
envFrom: []
serviceAccountName: ""
nodeSelector: {}

compact:
  replicas: 1
  resources: {requests: {cpu: "1", memory: 2Gi}}
replay:
  replicas: 1
  resources: {requests: {cpu: 250m, memory: 768Mi}}
# Capture belongs beside each broker. Run it here only if this cluster is near them.
capture:
  replicas: 0
  resources: {requests: {cpu: 250m, memory: 256Mi}}
# Needs `auto_failover` in the settings.
watch:
  replicas: 0
  resources: {requests: {cpu: 100m, memory: 512Mi}}
serve:
  replicas: 1
  resources: {requests: {cpu: 100m, memory: 512Mi}}
  # The pages have no login. Without this, the Service gives only /health, and the pages need
  # `kubectl port-forward`.
  public: false

# Each command that runs on a schedule. An empty schedule turns it off.
schedules:
  audit: "17 2 * * *"
  verify: "47 2 * * *"
  rehearse: "17 3 * * 0"
