version: 0.1
log: {level: warn}
storage:
  filesystem: {rootdirectory: "{{.Dir}}/registry"}
auth:
  htpasswd: {realm: lab, path: "{{.Dir}}/users"}
http:
  addr: ":{{.Port}}"
  secret: lab
  tls: {certificate: "{{.Dir}}/private.crt", key: "{{.Dir}}/private.key"}
